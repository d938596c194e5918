name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked
      - run: packaging/build dist
      - name: Run the binary that is shipped
        run: dist/configure-helper-linux-${{ matrix.arch }} demo "$(mktemp -d)"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Join the checksums
        run: |
          mkdir dist
          cp amd64/* dist
          cp arm64/* dist
          cat amd64/SHA256SUMS arm64/SHA256SUMS > dist/SHA256SUMS
          cd dist && sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
