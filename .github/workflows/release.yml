# Attaches the files of ci/package to the release of a tag such as v0.3.0.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-latest
    container: rust:bookworm
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ci/package dist
      - name: Check that the tag is that of this version
        run: tar -tzf dist/kernbed-x86_64.tar.gz "kernbed-${GITHUB_REF_NAME#v}/bin/kernbed"
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  publish:
    needs: package
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        # The release exists already if the tag was made on GitHub's page for releases.
        run: |
          gh release view "$GITHUB_REF_NAME" > /dev/null || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" dist/*
