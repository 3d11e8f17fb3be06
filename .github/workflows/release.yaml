# On a tag vX.Y.Z: pushes the images for amd64 and arm64, and drafts a release with the binaries and
# the chart. It needs the variable IMAGE (host/path, with no tag), and the secrets REGISTRY_USER and
# REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  checks:
    uses: ./.github/workflows/ci.yaml

  build:
    needs: checks
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build, and check that the tag, the binary and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          image=${IMAGE:?set the repository variable IMAGE}:$version-$ARCH
          docker build -f deploy/Dockerfile -t "$image" .
          docker build -f deploy/Dockerfile --target fence-agents -t "$IMAGE:$version-fence-agents-$ARCH" .
          test "$(docker run --rm "$image" --version)" = "noderepair $version"
          grep -Fx "appVersion: $version" deploy/helm/noderepair/Chart.yaml
          docker cp "$(docker create "$image"):/noderepair" .
          tar czf "noderepair-$version-linux-$ARCH.tar.gz" noderepair LICENSE
      - name: Push
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-fence-agents-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: noderepair-*.tar.gz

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
          path: dist
          merge-multiple: true
      - name: Join the images under one tag
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$IMAGE:${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          for tag in "$image" "$image-fence-agents"; do
            docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
          done
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" deploy/helm/noderepair/values.yaml
          helm package deploy/helm/noderepair --destination dist
          (cd dist && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
