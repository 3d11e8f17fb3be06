# On a tag vX.Y.Z: pushes the images, and drafts a release with everything else. See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx run --spec rust-just==1.48.1 just release-check "$GITHUB_REF_NAME"

  checks:
    needs: version
    uses: ./.github/workflows/ci.yaml

  build:
    needs: checks
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx install rust-just==1.48.1
      - name: Build and push the images
        if: runner.os == 'Linux'
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          just release-images "$GITHUB_REF_NAME" "$IMAGE"
      - name: Build the command line
        if: runner.os == 'macOS'
        run: |
          rustup default 1.95
          just release-cli "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: target/dist
          merge-multiple: true
      - run: pipx install rust-just==1.48.1
      - name: Join the images under one tag
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          just release-index "$GITHUB_REF_NAME" "$IMAGE"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          just release-files "$GITHUB_REF_NAME" "$IMAGE" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes target/dist/*
