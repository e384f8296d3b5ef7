name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      rust: ${{ steps.versions.outputs.rust }}
    steps:
      - uses: actions/checkout@v4
      - name: Compare the tag with Cargo.toml
        id: versions
        run: |
          field() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" Cargo.toml; }
          if [ "$GITHUB_REF_NAME" != "v$(field version)" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has version $(field version)"
            exit 1
          fi
          echo "rust=$(field rust-version)" >>"$GITHUB_OUTPUT"
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          arguments: --locked
          command: check licenses bans sources

  agent:
    needs: check
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    env:
      RUSTUP_TOOLCHAIN: ${{ needs.check.outputs.rust }}
      TRIPLE: ${{ matrix.machine }}-unknown-linux-musl
      AGENT: kubeplant-agent-${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update --target "$TRIPLE"
      - run: cargo build --locked -p kubeplant-agent --profile agent --target "$TRIPLE"
      - name: Name it, and see that it is static
        run: |
          cp "target/$TRIPLE/agent/kubeplant-agent" "$AGENT"
          readelf --program-headers --dynamic "$AGENT" >headers
          if grep -E 'INTERP|NEEDED' headers; then exit 1; fi
      - uses: actions/upload-artifact@v4
        with:
          name: agent-${{ matrix.machine }}
          path: ${{ env.AGENT }}
          if-no-files-found: error

  operator:
    needs: [check, agent]
    strategy:
      matrix:
        # Linux builds in Debian 12, whose C library is older than the runner's.
        include:
          - { name: linux-amd64, runner: ubuntu-24.04, container: "rust:1-bookworm" }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:1-bookworm" }
          - { name: darwin-amd64, runner: macos-15-intel }
          - { name: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: ${{ needs.check.outputs.rust }}
      KUBEPLANT_AGENT_DIR: agents
    steps:
      - uses: actions/checkout@v4
      - if: matrix.container
        run: git config --global --add safe.directory "$PWD"
      - uses: actions/download-artifact@v4
        with:
          pattern: agent-*
          path: agents
          merge-multiple: true
      - name: See that both agents are there, since the build accepts one
        run: ls -l agents/kubeplant-agent-{x86_64,aarch64}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: operator-${{ matrix.name }}
          path: target/dist/kubeplant*
          if-no-files-found: error

  publish:
    needs: operator
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: "{agent,operator}-*"
          merge-multiple: true
      - run: sha256sum kubeplant* >SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          options=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || options+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${options[@]}" kubeplant* SHA256SUMS
