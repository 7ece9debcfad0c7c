name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # Debian 12 has the versions of clang-format and clang-tidy that the sources are held to.
  linux-x86-64:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --security-opt seccomp=unconfined # the sanitizers need setarch
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install --yes git ca-certificates
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-version: 2.9.0-0
          init-shell: none
      - run: .ci/run

  arm:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/set-up
      - run: make demo test-native
