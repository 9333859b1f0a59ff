name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      target: {type: string, required: true}
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      WEIR_CLUSTER: kind
      TARGET: ${{ inputs.target || 'test' }}
    steps:
      # The upgrade test builds an earlier commit.
      - uses: actions/checkout@v5
        with: {fetch-depth: 0}
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/build/weir
            ~/.cache/weir/model
          key: test-${{ hashFiles('Cargo.lock') }}
          restore-keys: test-
      - run: make "$TARGET"
