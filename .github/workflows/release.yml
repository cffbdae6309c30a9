# A tag such as v1.2.0 builds an archive on each system, tries it, and publishes them together.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: golang:1.26-bookworm
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 python3-pip python3-venv
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 22}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba}
      - run: git config --global --add safe.directory "$PWD" && .ci/run
        env: {GOTOOLCHAIN: auto}

  archive:
    strategy:
      matrix:
        include:
          # A program needs a C library at least as new as the one that it was built with, so Linux builds in an older container.
          - {system: ubuntu-24.04, container: "ubuntu:jammy"}
          - {system: ubuntu-24.04-arm, container: "ubuntu:jammy"}
          - {system: macos-15, container: ""}
          - {system: macos-15-intel, container: ""}
    runs-on: ${{ matrix.system }}
    container: ${{ matrix.container }}
    steps:
      - if: matrix.container
        run: |
          apt-get update && apt-get install --yes --no-install-recommends ca-certificates g++ git make
          git config --global --add safe.directory "$PWD"
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - name: Check that the tag is the chart's version
        run: grep -Fx "appVersion${SEPARATOR}${GITHUB_REF_NAME#v}" charts/millrace/Chart.yaml
        env: {SEPARATOR: ": "}
      - run: make dist
        env: {GOFLAGS: -trimpath, MILLRACE_EXTENSION_SOURCE: duckdb}
      - name: Try the archive
        run: scripts/try-archive.sh dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: dist/*

  publish:
    needs: [test, archive]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - run: cat ./*.sha256 >SHA256SUMS && sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
