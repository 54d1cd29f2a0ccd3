# The tests that are too slow for every push.
name: scheduled
on:
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        target:
          - test-long
          - test-engines ALL=1 ENGINES=overlay2
          - test-engines ALL=1 ENGINES=containerd-26
          - test-engines ALL=1 ENGINES=overlay2-26
          - test-engines ALL=1 ENGINES=docker-20
          - test-engines ALL=1 ENGINES=podman
          - test-images ARGS=--ignore=tests/images/test_sweep.py
          - sweep
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - name: Make room for real images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - name: Run as root, which private engines need
        run: |
          sudo apt-get update -qq
          read -ra words <<<"$TARGET"
          sudo CI=true IMGBUILD_ENGINE=containerd make "${words[@]}"
