name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  unit:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - run: make unit
  # Together these parts are `make test`, which `.ci/run` runs in one piece.
  test:
    strategy:
      fail-fast: false
      matrix:
        part: [quick, images, engine]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@v5
      - name: Make room for a real image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - name: Run as root, which the tests of failing engines and disks need
        run: sudo apt-get update -qq && sudo CI=true IMGBUILD_ENGINE=containerd make "test-part-$PART"
