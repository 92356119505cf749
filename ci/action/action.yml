name: kernbed
description: Run a project's tests in real Linux kernels, and fail if anything got worse.

inputs:
  kernels:
    description: The kernels to test on, between spaces or on lines of their own. The default is those of kernbed.toml.
  command:
    description: A script for bash to run in each kernel. The default is the suites of kernbed.toml.
  arguments:
    description: More flags for `kernbed gate`. Quotes hold a word together, and nothing is expanded.
  packages:
    description: The apt packages that the tests need, such as clang.
  working-directory:
    description: The folder to run in.
    default: .
  report-name:
    description: The name of the artifact with the reports. The default is a new name that starts with kernbed-report.
  setup-only:
    description: If true, the action only installs QEMU and puts kernbed in the PATH.
    default: "false"

outputs:
  report:
    description: The folder with the reports.
    value: ${{ steps.gate.outputs.report }}

# No input is ever part of a script's text. Each reaches its script as a variable.
runs:
  using: composite
  steps:
    - name: Install QEMU, and open KVM
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
      run: '"$GITHUB_ACTION_PATH/prepare-machine"'

    - name: Download kernbed
      id: release
      shell: bash
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/download"'

    - name: Restore the kernbed that was built from this source
      id: built
      if: steps.release.outputs.build-key != ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/kernbed/bin
        key: ${{ steps.release.outputs.build-key }}
    - name: Build kernbed
      if: steps.release.outputs.build-key != '' && steps.built.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/build"'
    - name: Save the kernbed that was built
      if: steps.release.outputs.build-key != '' && steps.built.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/kernbed/bin
        key: ${{ steps.release.outputs.build-key }}

    - name: Choose the cache of kernels
      id: cache
      if: inputs.setup-only != 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        KERNELS: ${{ inputs.kernels }}
      run: '"$GITHUB_ACTION_PATH/cache-key" prefix'
    - name: Restore the kernels
      id: restored
      if: inputs.setup-only != 'true'
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/kernbed/cache
        key: ${{ steps.cache.outputs.prefix }}
        restore-keys: ${{ steps.cache.outputs.prefix }}

    - name: Run the gate
      id: gate
      if: inputs.setup-only != 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        KERNBED_CACHE: ${{ runner.temp }}/kernbed/cache
        KERNELS: ${{ inputs.kernels }}
        COMMAND: ${{ inputs.command }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: '"$GITHUB_ACTION_PATH/gate"'

    # These run when the gate has failed, too.
    - name: Publish the reports
      if: always() && steps.gate.outputs.report != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.report-name || steps.gate.outputs.name }}
        path: ${{ steps.gate.outputs.report }}
        if-no-files-found: ignore
    - name: Keep only the downloads
      id: kept
      if: always() && steps.gate.outputs.report != ''
      shell: bash
      env:
        KERNBED_CACHE: ${{ runner.temp }}/kernbed/cache
        PREFIX: ${{ steps.cache.outputs.prefix }}
      run: '"$GITHUB_ACTION_PATH/cache-key" whole'
    - name: Save the kernels
      if: always() && steps.kept.outputs.key != '' && steps.kept.outputs.key != steps.restored.outputs.cache-matched-key
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/kernbed/cache
        key: ${{ steps.kept.outputs.key }}
