# For .gitlab-ci.yml. It splits the gate among two jobs, and merges their reports in a third.
# The kernels and suites are those of kernbed.toml.
stages: [gate, report]

variables:
  # Set this to the address of kernbed's git repository.
  KERNBED_REPOSITORY: ""
  KERNBED_REVISION: v0.3.0
  # GitLab keeps only what lies in the project's folder.
  KERNBED_CACHE: $CI_PROJECT_DIR/.cache/kernbed
  CARGO_INSTALL_ROOT: $CI_PROJECT_DIR/.cache/tools

default:
  image: rust:bookworm
  before_script:
    - ': "${KERNBED_REPOSITORY:?set this to the address of the git repository of kernbed}"'
    - apt-get update
    - apt-get install -y --no-install-recommends qemu-kvm clang-19 libelf-dev libcap-ng-dev
    - export PATH="$CARGO_INSTALL_ROOT/bin:$PATH"
    # Cargo builds the command only if the cached one is of another commit.
    - cargo install --locked --git "$KERNBED_REPOSITORY" --rev "$KERNBED_REVISION" kernbed-cli

gate:
  stage: gate
  parallel: 2
  cache:
    key: kernbed-gate
    paths: [.cache, target]
    when: always
  script:
    # A name such as apt:6.12 stays the kernel that it first was for as long as its cache lasts, which is a week.
    - week="$KERNBED_CACHE/week-$(date --utc +%G-W%V)"
    - test -e "$week" || { rm -rf "$KERNBED_CACHE" && mkdir -p "$week"; }
    - kernbed gate --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --report-dir "parts/$CI_NODE_INDEX"
  # Only the downloads are worth keeping.
  after_script:
    - '"$CARGO_INSTALL_ROOT/bin/kernbed" kernel gc'
  artifacts:
    when: always
    paths: [parts/*/results.json]

report:
  stage: report
  when: always
  cache:
    key: kernbed-report
    paths: [.cache/tools]
    when: always
  script:
    - kernbed report --complete parts/* --report-dir reports
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/junit.xml
