name: kernbed
on:
  push:
  pull_request:
permissions:
  contents: read
env:
  CARGO_INSTALL_ROOT: /cache/tools
  KERNBED_CACHE: /cache/kernbed

jobs:
  gate:
    runs-on: ubuntu-latest
    # Debian's archive is where the apt: kernels are.
    container:
      image: rust:bookworm
      options: --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends qemu-kvm clang-19 libelf-dev libcap-ng-dev zstd
      # An apt: name stays the kernel that it first was for as long as this cache lasts.
      - uses: actions/cache@v4
        with:
          path: |
            /cache
            target
          key: kernbed-${{ hashFiles('kernbed.toml', 'Cargo.lock') }}
      - run: |
          test -x /cache/tools/bin/kernbed || cargo install --locked @INSTALL@
      - run: /cache/tools/bin/kernbed gate --report-dir reports
      # Only the downloads are worth keeping.
      - run: /cache/tools/bin/kernbed kernel gc
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: reports
