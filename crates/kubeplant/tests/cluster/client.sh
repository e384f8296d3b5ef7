#!/bin/bash
# client.sh writes TOKEN-FILE | calls ADDRESS: makes a request twice a second, and prints the time of each that succeeded.
# Failures go to /root/KIND.failed.
for ((number = 0; ; number++)); do
  if [ "$1" = writes ]; then
    curl -fsSk -m 2 -o /dev/null -H "@$2" -H 'Content-Type: application/json' \
      -d "{\"metadata\": {\"name\": \"write-$number\"}}" https://127.0.0.1:6443/api/v1/namespaces/default/configmaps
  else
    curl -fsS -m 2 -o /dev/null "http://$2/passwd"
  fi 2> >(sed "s/^/$EPOCHREALTIME /" >>"/root/$1.failed") && echo "$EPOCHREALTIME write-$number"
  sleep 0.5
done
