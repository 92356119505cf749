name: save
description: Stands in for actions/cache/save. It fails where GitHub would refuse to replace a cache.
inputs:
  path:
    description: The folder to keep.
  key:
    description: Its name in STORE.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
      run: |
        mkdir "$STORE/caches/$KEY"
        cp -aT "$FOLDER" "$STORE/caches/$KEY"
