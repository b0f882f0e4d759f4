# On a tag vX.Y.Z, pushes an image for amd64 and arm64 and attaches the chart to a release.
# It needs the variable IMAGE_REGISTRY (host/path) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}

jobs:
  image:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build, check the version, and push
        env:
          ARCH: ${{ matrix.arch }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=${REGISTRY:?set the variable IMAGE_REGISTRY}/nodemend:$version-$ARCH
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "nodemend $version"
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$image"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Join the images under one tag
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$REGISTRY/nodemend:${GITHUB_REF_NAME#v}
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Release the chart, pointed at that image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          scripts/tools.sh helm
          sed -i "s|^  registry: \"\"|  registry: $REGISTRY|; /^# No image is published/d" charts/nodemend/values.yaml
          .tools/bin/helm package charts/nodemend
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "nodemend-${GITHUB_REF_NAME#v}.tgz"
