name: imgbuild
description: Audit, test and tag the GPU images of a matrix. Findings go to the job's summary.

inputs:
  file:
    description: The matrix.
    default: matrix.yaml
  only:
    description: The id of a cell, or a pattern. Every cell by default.
    default: ""
  release:
    description: The release's name, such as 1.2.3. Without one, this is a nightly run.
    default: ""
  publish:
    description: "`true` moves the tags, `dated-only` pushes only dated tags, and `false` pushes nothing."
    default: "true"
  require-gpu:
    description: With `true`, a tag moves only after a GPU test.
    default: "false"

runs:
  using: composite
  steps:
    - name: Install imgbuild
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/imgbuild"
        "$RUNNER_TEMP/imgbuild/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        mkdir -p "$RUNNER_TEMP/imgbuild/path"
        ln -sf ../bin/imgbuild "$RUNNER_TEMP/imgbuild/path/"
        echo "$RUNNER_TEMP/imgbuild/path" >> "$GITHUB_PATH"
    # The inputs are passed as variables, so that the shell never reads them as code.
    - name: Audit, test and publish
      shell: bash
      env:
        FILE: ${{ inputs.file }}
        ONLY: ${{ inputs.only }}
        RELEASE: ${{ inputs.release }}
        PUBLISH: ${{ inputs.publish }}
        REQUIRE_GPU: ${{ inputs.require-gpu }}
      run: |
        cells=("--file=$FILE" ${ONLY:+"--only=$ONLY"} ${RELEASE:+"--release=$RELEASE"})
        case "$PUBLISH/$REQUIRE_GPU" in
          true/false | false/true | false/false) gate=() ;;
          true/true) gate=(--require-gpu) ;;
          dated-only/true | dated-only/false) gate=(--dated-only) ;;
          *) echo "::error::publish takes true, dated-only or false, and require-gpu true or false"; exit 2 ;;
        esac
        status=0
        imgbuild matrix build "${cells[@]}" || status=$?
        # Status 1 means that a cell failed. A nightly run still publishes the others.
        if [ "$PUBLISH" != false ] && [ "$status" -le 1 ]; then
          imgbuild matrix publish "${cells[@]}" "${gate[@]}" || status=$?
        fi
        report=$(dirname "$FILE")/.imgbuild/report
        if [ "$status" != 2 ] && imgbuild matrix report "${cells[@]}" --out "$report"; then
          cat "$report/summary.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"
