# For .github/workflows/. It splits the gate among two jobs, and merges their reports in a third.
# The kernels and suites are those of kernbed.toml. For a gate that fits in one job, run `kernbed init` instead.
name: kernbed
on:
  push:
  pull_request:
permissions:
  contents: read
env:
  # Set this to the address of kernbed's git repository.
  KERNBED_REPOSITORY: ""
  KERNBED_REVISION: v0.3.0

jobs:
  gate:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - name: Clone kernbed
        run: |
          git clone -- "${KERNBED_REPOSITORY:?set this to the address of the git repository of kernbed}" .kernbed
          git -C .kernbed checkout --detach "$KERNBED_REVISION"
      - uses: ./.kernbed/ci/action
        with:
          # What a crate of kernbed tests needs. Other suites may need less.
          packages: clang libcap-ng-dev libelf-dev zlib1g-dev
          arguments: --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          report-name: part-${{ matrix.shard }}

  report:
    needs: gate
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - name: Clone kernbed
        run: |
          git clone -- "${KERNBED_REPOSITORY:?set this to the address of the git repository of kernbed}" .kernbed
          git -C .kernbed checkout --detach "$KERNBED_REVISION"
      - uses: ./.kernbed/ci/action
        with:
          setup-only: true
      - uses: actions/download-artifact@v8
        with:
          pattern: part-*
          path: parts
      # Each part has a folder of its own, unless only one has been uploaded.
      - run: |
          shopt -s globstar
          kernbed report --complete parts/**/results.json --report-dir reports
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: reports
