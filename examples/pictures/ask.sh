#!/usr/bin/env bash
# ask.sh PICTURE [PORT]
# Serves the registered model, sends it a picture with curl, and prints the answer.
set -euo pipefail
port=${2:-5001}

set -m # the server gets a process group, so that its workers end with it
mlflow models serve -m models:/pictures/latest --env-manager local --port "$port" >serve.log 2>&1 &
trap 'kill -- -$!' EXIT
curl --silent --retry 120 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$port/ping" >/dev/null

printf '{"inputs": ["%s"], "params": {"output": "labels"}}' "$(base64 <"$1" | tr -d '\n')" |
    curl --silent -H 'Content-Type: application/json' -d @- "http://127.0.0.1:$port/invocations"
echo
