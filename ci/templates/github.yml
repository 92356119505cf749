# For .github/workflows/. The kernels are those that kernbed.toml names.
name: kernbed
on:
  push:
  pull_request:
permissions:
  contents: read
env:
  # How Cargo gets the kernbed command: the name of its package, after any --git URL.
  KERNBED_SOURCE: kernbed-cli
  KERNBED_CACHE: /cache/kernbed
  CARGO_INSTALL_ROOT: /cache/tools
  PACKAGES: qemu-kvm clang-19 libelf-dev libcap-ng-dev zstd

jobs:
  gate:
    runs-on: ubuntu-latest
    # Debian's archive is where the apt: kernels are.
    container:
      image: rust:bookworm
      options: --device /dev/kvm
    strategy:
      fail-fast: false
      matrix:
        kernel: ["6.1", "6.12"]
        shard: [1, 2]
    env:
      KERNEL: ${{ matrix.kernel }}
      SHARD: ${{ matrix.shard }}/2
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && echo "$PACKAGES" | xargs apt-get install -y --no-install-recommends
      # An apt: name stays the kernel that it first was for as long as this cache lasts. The shards
      # share the key, so that they keep to the same one.
      - uses: actions/cache@v4
        with:
          path: |
            /cache
            target
          key: kernbed-${{ matrix.kernel }}-${{ hashFiles('kernbed.toml', 'Cargo.lock') }}
      - run: test -x /cache/tools/bin/kernbed || echo "$KERNBED_SOURCE" | xargs cargo install --locked
      - run: /cache/tools/bin/kernbed gate -k "$KERNEL" --shard "$SHARD" --report-dir reports
      # Only the downloads are worth keeping.
      - run: /cache/tools/bin/kernbed kernel gc
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: part-${{ matrix.kernel }}-${{ matrix.shard }}
          path: reports/results.json

  report:
    needs: gate
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    container: rust:bookworm
    steps:
      - run: apt-get update && echo "$PACKAGES" | xargs apt-get install -y --no-install-recommends
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /cache/tools
          key: kernbed-command-${{ hashFiles('Cargo.lock') }}
      - run: test -x /cache/tools/bin/kernbed || echo "$KERNBED_SOURCE" | xargs cargo install --locked
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          path: parts
      - run: /cache/tools/bin/kernbed report --complete parts/* --report-dir reports
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: reports
