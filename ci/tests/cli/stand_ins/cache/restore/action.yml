name: restore
description: Stands in for actions/cache/restore. Each cache is a folder in STORE, and has its key as its name.
inputs:
  path:
    description: The folder to fill.
  key:
    description: The cache that is wanted.
  restore-keys:
    description: The start of the key of one that will do instead.
outputs:
  cache-hit:
    description: Whether the key itself was found.
    value: ${{ steps.find.outputs.hit }}
  cache-matched-key:
    description: The key that was found.
    value: ${{ steps.find.outputs.key }}
runs:
  using: composite
  steps:
    - id: find
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
        START: ${{ inputs.restore-keys }}
      run: |
        cd "$STORE/caches"
        for found in "$KEY" ${START:+"$START"*}; do
          [[ -d $found ]] || continue
          mkdir -p "$FOLDER" && cp -aT "$found" "$FOLDER"
          echo "key=$found" >> "$GITHUB_OUTPUT"
          [[ $found != "$KEY" ]] || echo hit=true >> "$GITHUB_OUTPUT"
          break
        done
