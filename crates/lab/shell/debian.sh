#!/bin/bash
# The start of every recipe. A recipe runs in an empty folder, in mount and PID namespaces of its own.
set -euo pipefail
umask 022
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Debian's index of unstable expires within a week, so a cached mirror needs this machine's own apt setting.
bootstrap() {
  local expiry
  expiry=$(apt-config dump Acquire::Check-Valid-Until)
  mmdebstrap --keyring="$keyring" ${expiry:+--aptopt "$expiry"} "$@"
}

if [ ! -f "$keyring" ]; then
  echo "$keyring is missing: install the package debian-archive-keyring" >&2
  exit 1
fi

# Ubuntu's copy of the keyring can be two Debian releases old. Each release's keyring package has the keys
# of the next, so a verified chain leads to trixie's. The mounts are seen by this recipe alone.
for step in bullseye:bookworm bookworm:trixie; do
  grep -aq "${step#*:}" "$keyring" && continue
  bootstrap --variant=extract --include=debian-archive-keyring "${step%:*}" keys
  cp "keys$keyring" "${step#*:}.gpg"
  rm -rf keys
  mount --bind "${step#*:}.gpg" "$keyring"
done
