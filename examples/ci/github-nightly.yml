# Copy to .github/workflows/. Set the variables IMGBUILD_SOURCE (a git URL or a wheel, for pip)
# and REGISTRY_USERNAME, and the secret REGISTRY_PASSWORD.
name: nightly images

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

concurrency: nightly-images

permissions:
  contents: read

env:
  IMGBUILD_SOURCE: ${{ vars.IMGBUILD_SOURCE }}

jobs:
  lock:
    runs-on: ubuntu-latest
    outputs:
      cells: ${{ steps.list.outputs.cells }}
    steps:
      - uses: actions/checkout@v5
      - run: pipx install "$IMGBUILD_SOURCE"
      # Status 1 is one cell's failure. Its own job reports that, and the others go on.
      - run: imgbuild matrix lock --upgrade || [ $? = 1 ]
      - id: list
        run: echo "cells=$(imgbuild matrix list --json | jq -c '[.cells[].id]')" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: locks
          path: images/**/lock.json

  image:
    needs: lock
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        cell: ${{ fromJSON(needs.lock.outputs.cells) }}
    env:
      CELL: ${{ matrix.cell }}
      IMGBUILD_CACHE_LIMIT: 4G
      IMGBUILD_REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
      IMGBUILD_REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v5
      - run: pipx install "$IMGBUILD_SOURCE"
      - uses: actions/download-artifact@v7
        with:
          name: locks
          path: images
      # It holds the wheels, and all that was compiled.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/imgbuild
          key: imgbuild-${{ matrix.cell }}-${{ github.run_id }}
          restore-keys: imgbuild-${{ matrix.cell }}-
      # Only for rows with linux/arm64. github-release.yml uses an Arm runner in its place.
      - uses: docker/setup-qemu-action@v4
      - run: imgbuild matrix build --only "$CELL" --locked --skip-published
      - run: imgbuild matrix publish --only "$CELL"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: records-${{ matrix.cell }}
          include-hidden-files: true
          path: |
            .imgbuild/cells
            .imgbuild/logs

  report:
    needs: image
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: pipx install "$IMGBUILD_SOURCE"
      - uses: actions/download-artifact@v7
        with:
          name: locks
          path: images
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
