#!/bin/bash
# client.sh writes TOKEN-FILE | calls ADDRESS: makes a request twice a second, and prints the time of each that succeeded.
for ((number = 0; ; number++)); do
  if [ "$1" = writes ]; then
    curl -fsk -m 2 -o /dev/null -H "@$2" -H 'Content-Type: application/json' \
      -d "{\"metadata\": {\"name\": \"write-$number\"}}" https://127.0.0.1:6443/api/v1/namespaces/default/configmaps
  else
    curl -fs -m 2 -o /dev/null "http://$2/passwd"
  fi && echo "$EPOCHREALTIME write-$number"
  sleep 0.5
done
