# shellcheck shell=sh
# Upgrades all packages with the manager $1. With the policy $2, it makes the file $3 when a reboot is due.
set -eu
manager=$1 policy=$2 due=$3

installed() {
  if [ "$manager" = apt-get ]; then dpkg-query -W; else rpm -qa | sort; fi
}

upgrade() {
  case $manager in
  apt-get)
    export DEBIAN_FRONTEND=noninteractive
    # Services restart with the reboot, and not by surprise.
    export NEEDRESTART_MODE=l
    apt-get -q -o APT::Update::Error-Mode=any update &&
      apt-get -qy -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold \
        --autoremove dist-upgrade
    ;;
  zypper) zypper --non-interactive update ;;
  *) "$manager" -y upgrade ;;
  esac
}

before=$(installed)
status=0
upgrade </dev/null || status=$?
if [ "$policy" = always ] || { [ "$policy" = on-upgrade ] && [ "$(installed)" != "$before" ]; }; then
  : >"$due"
fi
exit "$status"
