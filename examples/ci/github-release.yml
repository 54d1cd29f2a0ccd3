# A release for each git tag such as v1.2.3, from the committed locks, on a native runner for each
# platform. Copy to .github/workflows/, and set the same variables and secret as for the nightly run.
# Each checkout has the tags that a version may come from, and leaves no token in .git.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMGBUILD_SOURCE: ${{ vars.IMGBUILD_SOURCE }}
  IMGBUILD_REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}

jobs:
  images:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {platform: amd64, runner: ubuntu-24.04}
          - {platform: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: linux/${{ matrix.platform }}
      IMGBUILD_REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      # The newest cache of the nightly run. One that is saved for a git tag serves no other tag.
      - uses: actions/cache/restore@v5
        with:
          path: ~/.cache/imgbuild
          key: imgbuild-
      - run: imgbuild matrix build --platform "$PLATFORM" --release "${GITHUB_REF_NAME#v}" --locked --skip-published
      - run: imgbuild matrix publish --platform "$PLATFORM" --release "${GITHUB_REF_NAME#v}" --dated-only
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: records-${{ matrix.platform }}
          include-hidden-files: true
          path: |
            .imgbuild/cells
            .imgbuild/logs

  # The tags move from the jobs' run records, and only if every cell has passed.
  release:
    needs: images
    if: always()
    runs-on: ubuntu-latest
    env:
      IMGBUILD_REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      - uses: actions/download-artifact@v7
        with:
          pattern: records-*
          path: .imgbuild/records
      - run: imgbuild matrix publish --release "${GITHUB_REF_NAME#v}"
      - if: always()
        run: |
          imgbuild matrix report
          cat .imgbuild/report/summary.md .imgbuild/report/tags.md >> "$GITHUB_STEP_SUMMARY"
