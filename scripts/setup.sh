#!/bin/bash
# Installs what building kubeplant and running its lab need, on Debian or Ubuntu.
# It changes only what is missing, and needs root only then. With --tests it adds what the tests need,
# and with --all what virtual machines need.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
repo=$(dirname "$(dirname "$(realpath "$0")")")

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo --preserve-env={http,https,no}_proxy "$@"
  else
    fail "'$*' needs root, and sudo is not installed. Run this again as root."
  fi
}

[ "$(uname -s)" = Linux ] || fail "the lab runs only on Linux."

needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repo/Cargo.toml")
command -v cargo >/dev/null ||
  fail "cargo is not on the PATH. Install Rust $needed or newer (https://rustup.rs), and run this again." \
    "If you have it already, leave out sudo: these scripts ask for root when they need it."
version=$(cargo --version | cut -d' ' -f2)
printf '%s\n' "$needed" "$version" | sort -CV || fail "kubeplant needs Rust $needed or newer, but cargo is $version. Try: rustup update"

# PACKAGE=PROGRAM or PACKAGE=/FILE: the package is wanted when the program or file is missing.
wanted=(
  gcc=gcc libc6-dev=/usr/include/stdio.h shellcheck=shellcheck
  openssh-client=ssh openssl=openssl curl=curl ca-certificates=/etc/ssl/certs/ca-certificates.crt
  iproute2=ip nftables=nft util-linux=setpriv mount=mount kmod=modprobe
  mmdebstrap=mmdebstrap gpg=gpg debian-archive-keyring=/usr/share/keyrings/debian-archive-keyring.gpg
)
# Only the mirror needs umoci, and the mirror is built only where micromamba is.
if command -v micromamba >/dev/null; then wanted+=(umoci=umoci); fi
tests=${1:-}
if [ "$tests" = --tests ]; then
  wanted+=(git=git docker-registry=docker-registry)
  python3 -c 'import ensurepip' 2>/dev/null || wanted+=(python3-venv=/nonexistent)
fi
if [[ " $* " == *" --all "* ]]; then wanted+=(qemu-system-x86=qemu-system-x86_64 e2fsprogs=mke2fs); fi

missing=()
for pair in "${wanted[@]}"; do
  case ${pair#*=} in
  /*) [ -e "${pair#*=}" ] ;;
  *) command -v "${pair#*=}" >/dev/null ;;
  esac || missing+=("${pair%=*}")
done

if ((${#missing[@]})); then
  command -v apt-get >/dev/null || fail "this is not Debian or Ubuntu. Install your system's versions of: ${missing[*]}"
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq || echo "warning: some package lists could not be updated; trying with what there is" >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
  # The tests start registries of their own. The package's would listen to the whole network.
  if [[ " ${missing[*]} " == *" docker-registry "* && -d /run/systemd/system ]]; then
    as_root systemctl disable --now docker-registry
  fi
fi

tools=$(realpath -m "${CARGO_TARGET_DIR:-$repo/target}")/tools
if [ "$tests" = --tests ] && ! PATH=$PATH:$tools/bin command -v cargo-deny >/dev/null; then
  echo "Installing cargo-deny"
  { command -v micromamba >/dev/null && micromamba create -q -y -p "$tools" -c conda-forge cargo-deny; } ||
    cargo install --locked --root "$tools" cargo-deny@0.19.0
fi

# Hosts share this machine's kernel and may not change it, so two things have to be right beforehand.
# The tests change nothing machine-wide, so for them it is left to the user.
kernel_needs() {
  [ "$tests" != --tests ] || fail "the hosts need $1. Run: sudo ${*:2}"
  echo "The hosts need $1, so running '${*:2}'. It lasts until the next restart."
  as_root "${@:2}" || fail "that failed. In a container, run it on the container's host."
}
[ -d /proc/sys/net/bridge ] || kernel_needs "the kernel module br_netfilter" modprobe br_netfilter
(($(</proc/sys/fs/inotify/max_user_instances) >= 512)) ||
  kernel_needs "more inotify instances" sysctl -qw fs.inotify.max_user_instances=1024
