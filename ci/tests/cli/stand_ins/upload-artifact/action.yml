name: upload-artifact
description: Stands in for actions/upload-artifact. It keeps the last artifact in STORE.
inputs:
  name:
    description: The artifact's name.
  path:
    description: Its folder.
  if-no-files-found:
    description: It is ignored.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        FOLDER: ${{ inputs.path }}
      run: |
        rm -rf "$STORE/artifact"
        cp -aT "$FOLDER" "$STORE/artifact"
