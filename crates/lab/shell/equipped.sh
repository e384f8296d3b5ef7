#!/bin/bash
# Goes before root.sh, for hosts with the tools of a hardened site. Each service is off until a test starts it.
# shellcheck disable=SC2034
more=,firewalld,ufw,tinyproxy,strace,openssl,chrony
