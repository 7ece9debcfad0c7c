# The other workflows pin their versions. This one shows when a new release of what users run breaks pirun.
name: Newest releases

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    strategy:
      fail-fast: false
      matrix:
        target: [test-native, test-lerobot]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/set-up
      - name: Remove the pins
        run: |
          sed -i -E 's/^(onnx|onnxruntime|openvino|tokenizers|lerobot\[.*\])==.*/\1/' \
            tests/requirements.txt python/lerobot-plugin/test-requirements.txt
      - run: make ${{ matrix.target }} NEWEST_TOKENIZERS=tokenizers
      - if: always()
        run: for python in build/venv*/bin/python; do "$python" -m pip list; done
