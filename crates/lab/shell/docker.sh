#!/bin/bash
# Goes before root.sh, for hosts with Debian's Docker.
# shellcheck disable=SC2034
more=,docker.io,docker-cli
