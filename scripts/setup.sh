#!/bin/bash
# Installs what building kubeplant and running its lab need, on Debian or Ubuntu.
# It changes only what is missing, and needs root only then.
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
fi

# Hosts share this machine's kernel and may not change it, so two things have to be right beforehand.
if [ ! -d /proc/sys/net/bridge ]; then
  echo "Loading the kernel module br_netfilter, until the next restart"
  as_root modprobe br_netfilter || fail "Kubernetes needs br_netfilter. In a container, load it on the container's host."
fi
instances=/proc/sys/fs/inotify/max_user_instances
if (($(<"$instances") < 512)); then
  echo "Raising fs.inotify.max_user_instances from $(<"$instances") to 1024, until the next restart"
  echo 1024 | as_root tee "$instances" >/dev/null
fi
