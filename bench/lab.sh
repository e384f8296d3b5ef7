#!/bin/bash
# What the benchmarks on the lab share. They source it with their own arguments.
export LC_ALL=C
rounds=${1:-5}
if [[ $# -gt 1 || ! $rounds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 [${argument:-ROUNDS}]" >&2
  exit 2
fi
repo=$(dirname "$(dirname "$(realpath "$0")")")

# Builds as the caller, then starts again as root with the paths of the binaries.
if [ -z "${KUBEPLANT_BENCH_LAB:-}" ]; then
  bin=$(realpath -m "${CARGO_TARGET_DIR:-$repo/target}")/release
  packages=(-p kubeplant-lab)
  [ -n "${KUBEPLANT:-}" ] || packages+=(-p kubeplant)
  cargo build --release --manifest-path "$repo/Cargo.toml" "${packages[@]}"
  exec "$repo/scripts/as-root" env KUBEPLANT="${KUBEPLANT:-$bin/kubeplant}" KUBEPLANT_BENCH_LAB="$bin/kubeplant-lab" \
    "$(realpath "$0")" "$rounds"
fi

lab() { "$KUBEPLANT_BENCH_LAB" "$@"; }
lab build --source packages

# The lock that cluster tests take: a second cluster would spoil the figures.
exec 9>>/run/kubeplant-lab.lock
flock -n 9 || { echo "waiting for another cluster to finish" >&2 && flock 9; }
work=$(mktemp -d)
trap 'lab down bench; rm -rf "$work"' EXIT

# shellcheck disable=SC2120 # most benchmarks take three
fresh_hosts() { lab up bench --hosts "${1:-3}" --source packages >/dev/null && sync; } 9>&-

# timed SERIES STATUS COMMAND...: runs the command beside the hosts, and adds its seconds to the series.
timed() {
  local began=$EPOCHREALTIME status=0
  lab outside bench "${@:3}" </dev/null &>"$work/log" 9>&- || status=$?
  if ((status != $2)); then
    tail -n 40 "$work/log" >&2
    echo "$1 ended with status $status" >&2
    exit 1
  fi
  awk -v a="$began" -v b="$EPOCHREALTIME" 'BEGIN { printf "%.2f\n", b - a }' >>"$work/$1"
  printf '%-12s %7s s\n' "$1" "$(tail -n 1 "$work/$1")"
}

median() { sort -n "$work/$1" | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

summary() {
  printf '\n%s rounds, %s cores\n' "$rounds" "$(nproc)"
  for series; do
    printf '%-12s median %7.2f s  (%s to %s)\n' "$series" "$(median "$series")" \
      "$(sort -n "$work/$series" | head -n 1)" "$(sort -n "$work/$series" | tail -n 1)"
  done
}
