# For .gitlab-ci.yml. The kernels are those that kernbed.toml names.
stages: [gate, report]

variables:
  # How Cargo gets the kernbed command: the name of its package, after any --git URL.
  KERNBED_SOURCE: kernbed-cli
  # GitLab keeps only what lies in the project's folder.
  KERNBED_CACHE: $CI_PROJECT_DIR/.cache/kernbed
  CARGO_INSTALL_ROOT: $CI_PROJECT_DIR/.cache/tools

default:
  # Debian's archive is where the apt: kernels are.
  image: rust:bookworm
  before_script:
    - apt-get update
    - apt-get install -y --no-install-recommends qemu-kvm clang-19 libelf-dev libcap-ng-dev
    - export PATH="$CARGO_INSTALL_ROOT/bin:$PATH"
    - command -v kernbed || cargo install --locked $KERNBED_SOURCE

gate:
  stage: gate
  parallel:
    matrix:
      - KERNEL: ["6.1", "6.12"]
        SHARD: ["1", "2"]
  # An apt: name stays the kernel that it first was for as long as this cache lasts. The shards
  # share the key, so that they keep to the same one.
  cache:
    key:
      prefix: kernbed-$KERNEL
      files: [kernbed.toml, Cargo.lock]
    paths: [.cache/tools, .cache/kernbed, target]
    when: always
  script:
    - kernbed gate -k "$KERNEL" --shard "$SHARD/2" --report-dir "parts/$KERNEL-$SHARD"
  # Only the downloads are worth keeping.
  after_script:
    - $CARGO_INSTALL_ROOT/bin/kernbed kernel gc
  artifacts:
    when: always
    paths: [parts/*/results.json]

report:
  stage: report
  when: always
  cache:
    key:
      prefix: kernbed-command
      files: [Cargo.lock]
    paths: [.cache/tools]
  script:
    - kernbed report --complete parts/* --report-dir reports
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/junit.xml
