name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # test-all also installs the built wheel and runs its demo.
        target: [lint, test-all, test-podman, test-kubernetes-quick]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # As root, to install packages and to start the engines that the fault tests break.
      - run: |
          sudo git config --system --add safe.directory '*'
          sudo env "PATH=$PATH" make ${{ matrix.target }}
