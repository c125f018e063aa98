name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      matrix:
        python: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run
        env:
          # Runners differ in their processors, so build llama.cpp for none in particular.
          CMAKE_ARGS: -DGGML_NATIVE=OFF
          # The outside corpora are not published with the project.
          LLAMARAIL_SHARED: none
