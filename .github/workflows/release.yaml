# A tag such as v0.1.0 publishes the images, the chart, the plain manifest and the plugin.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag is the version in Cargo.toml
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  test:
    needs: version
    uses: ./.github/workflows/test.yaml
    with: {target: test-full}

  images:
    needs: test
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    strategy:
      matrix:
        include:
          - {target: weir, image: weir, suffix: ""}
          - {target: weir-server, image: weir-server, suffix: ""}
          - {target: weir-server-cuda, image: weir-server, suffix: -cuda}
    steps:
      - uses: actions/checkout@v5
      - env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/${{ matrix.image }}:${GITHUB_REF_NAME#v}${{ matrix.suffix }}"
          docker build --target "${{ matrix.target }}" --tag "$image" .
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  plugin:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --path cli --root plugin
          cp LICENSE plugin/bin/
          tar -C plugin/bin -czf "kubectl-weir-${{ matrix.platform }}.tar.gz" .
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: kubectl-weir-*.tar.gz

  publish:
    needs: [images, plugin]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {path: assets, pattern: plugin-*, merge-multiple: true}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v} registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          sed -i "s|registry: localhost|registry: $registry|; s|tag: dev|tag: \"$version\"|" charts/weir/values.yaml
          scripts/manifest.sh >assets/weir.yaml
          helm package charts/weir --version "$version" --app-version "$version" --destination assets
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "assets/weir-$version.tgz" "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" --generate-notes assets/*
