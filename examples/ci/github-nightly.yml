# Copy to .github/workflows/. Set the variables IMGBUILD_SOURCE (a git URL or a wheel, for pip)
# and REGISTRY_USERNAME, and the secret REGISTRY_PASSWORD.
# Each checkout has the tags that a version may come from, and leaves no token in .git.
name: nightly images

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

concurrency: nightly-images

permissions:
  actions: read
  contents: read

env:
  IMGBUILD_SOURCE: ${{ vars.IMGBUILD_SOURCE }}

jobs:
  cells:
    runs-on: ubuntu-latest
    outputs:
      cells: ${{ steps.list.outputs.cells }}
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      - id: list
        run: echo "cells=$(imgbuild matrix list --json | jq -c '[.cells[].id]')" >> "$GITHUB_OUTPUT"

  image:
    needs: cells
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        cell: ${{ fromJSON(needs.cells.outputs.cells) }}
    env:
      CELL: ${{ matrix.cell }}
      IMGBUILD_CACHE_LIMIT: 4G
      IMGBUILD_REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
      IMGBUILD_REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      # Last night's lock, with what it holds back. One that you commit takes its place. It is an
      # artifact, since the caches of wheels would push it out of a cache.
      - id: lock
        env:
          GH_TOKEN: ${{ github.token }}
          NAME: lock-${{ matrix.cell }}-${{ hashFiles('images/**/lock.json') }}
        run: |
          echo "name=$NAME" >> "$GITHUB_OUTPUT"
          last=$(mktemp -d)
          for run in $(gh run list --workflow "$GITHUB_WORKFLOW" --event schedule --status completed --limit 5 --json databaseId --jq '.[].databaseId'); do
            if gh run download "$run" --name "$NAME" --dir "$last"; then
              cp -r "$last/." .
              break
            fi
          done
      # It holds the wheels, and all that was compiled.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/imgbuild
          key: imgbuild-${{ matrix.cell }}-${{ github.run_id }}
          restore-keys: imgbuild-${{ matrix.cell }}-
      # Only for rows with linux/arm64. github-release.yml uses an Arm runner in its place.
      - uses: docker/setup-qemu-action@v4
      - run: imgbuild matrix build --only "$CELL" --upgrade --skip-published
      - run: imgbuild matrix publish --only "$CELL"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: records-${{ matrix.cell }}
          include-hidden-files: true
          path: |
            .imgbuild/cells
            .imgbuild/logs
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ${{ steps.lock.outputs.name }}
          if-no-files-found: ignore # a Dockerfile as it is has none
          path: images*/${{ matrix.cell }}/**/lock.json # the first * keeps the folders

  report:
    needs: image
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      - uses: actions/download-artifact@v7
        with:
          pattern: lock-*
          merge-multiple: true
          path: .
      - uses: actions/download-artifact@v7
        with:
          pattern: records-*
          path: .imgbuild/records # `copy` takes nothing from .imgbuild
      - run: imgbuild matrix report
      - run: cat .imgbuild/report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: report
          include-hidden-files: true
          path: .imgbuild/report
