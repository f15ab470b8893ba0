#!/usr/bin/env bash
# The whole path on two small CPU VMs: plan, launch, exec, a second job, logs, report, down. It costs a few cents.
set -euo pipefail
: "${PROJECT:?Run: make smoke PROJECT=my-project BUCKET=gs://my-bucket}"
: "${BUCKET:?Run: make smoke PROJECT=my-project BUCKET=gs://my-bucket}"
export LAUNCHER_BUCKET="$BUCKET"
name="smoke-$RANDOM"
image=busybox:1.37
infra="$(python -c 'import json, sys; print(json.dumps({"name_prefix": sys.argv[1], "zone": sys.argv[2],
  "machine_type": "e2-small", "node_count": 2, "disk_gb": 20, "max_run": "30m"}))' "$name" "${ZONE:-us-central1-a}")"
# shellcheck disable=SC2016 # the variables are the container's
job='{"command": "echo node $NODE_RANK of $NNODES && ping -c 1 $MASTER_ADDR"}'
report="$(mktemp)"
trap 'rm -f "$report"; launcher down "$name"' EXIT

launcher plan "$PROJECT" "$image" "$BUCKET" "$job" "$infra" | tail -n 8
launcher run "$PROJECT" "$image" "$BUCKET" "$job" "$infra" --keep
launcher exec "$name" -- python3 --version
launcher run "$PROJECT" "$image" "$BUCKET" "$job" "$infra"
[[ "$(launcher logs "$name")" == *"[1 boot] boot: done"* ]]
launcher report "$name" --output "$report" >/dev/null
[[ "$(launcher status "$name" --json)" == *'"billing": false'* ]]
echo "The smoke test passed."
