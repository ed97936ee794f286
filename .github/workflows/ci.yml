name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        environments: [lint, oldest, newest, py311, crashes, timing, slow, cuda, rehearsal, docs, install, "oneflow,torch,onnxruntime,witnesses"]
    env:
      # PyTorch's CPU build, and not the CUDA one of several GB.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.13
            3.11
      - run: pip install tox
      - run: tox run -e ${{ matrix.environments }}

  # For vendors to copy: change the runner, the install line and the backend's name.
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # In your repository: pip install git+URL-OF-THIS-PROJECT .
      - run: pip install '.[numba]'
      - run: oneflow-conformance run --backend=numba --require=core,bfloat16 --report-dir=report
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance-report
          path: report
