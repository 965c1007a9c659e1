name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run

  action:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: ./
        with:
          target: vllm-omni==0.30.0
          against: vllm-omni==0.28.0
          args: -c qwen3-omni/crop --expect-fix
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: seamproof-run
          path: seamproof-run
