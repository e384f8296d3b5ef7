name: Stock sample
on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"
permissions:
  contents: read
jobs:
  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        plugin: [calico, canal, flannel, kube-router]
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: sudo modprobe -a ip_vs ip_vs_rr ip_vs_wrr ip_vs_sh ip_vs_wlc ip_vs_lc ip_set dummy vxlan ipip nf_conntrack
      - run: scripts/stock-sample ${{ matrix.plugin }}
