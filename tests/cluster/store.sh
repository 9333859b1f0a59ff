#!/usr/bin/env bash
# Runs a real store for models, until it is ended or ten minutes have passed. Its one user is `weir`, with `secret`.
# Usage: cluster.sh NAME exec store.sh s3|registry|azure IP PORT
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
ip=$2 port=$3 folder=$(mktemp -d)
trap 'kill -KILL $(jobs -p); rm -rf "$folder"' EXIT
cd "$folder"

# SeaweedFS needs eight ports, and finds each server's second 10,000 above its first. Anyone may read the bucket `open`.
s3() {
  jq -n '{identities: [{name: "anonymous", actions: ["Read:open", "List:open"]},
    {name: "weir", credentials: [{accessKey: "weir", secretKey: "secret"}], actions: ["Admin", "Read", "List", "Write"]}]}' >keys.json
  exec weed server -dir=. -ip="$ip" -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=50 -volume.minFreeSpace=0 \
    -master.port=$((port + 1)) -volume.port=$((port + 2)) -filer.port=$((port + 3)) \
    -s3 -s3.config=keys.json -s3.port="$port" -s3.port.iceberg=0
}

registry() {
  # shellcheck disable=SC2016 # a bcrypt hash
  echo 'weir:$2b$04$weirweirweirweirweirweEPKbqQvskfZyMDcdOjchW1u88J3R7XS' >users
  jq -n --arg address "$ip:$port" '{version: 0.1, http: {addr: $address}, storage: {filesystem: {rootdirectory: "data"}},
    auth: {htpasswd: {realm: "models", path: "users"}}}' >config.yml
  exec docker-registry serve config.yml
}

azure() {
  AZURITE_ACCOUNTS=weir:$(printf secret | base64) exec node "$CACHE/azurite/node_modules/.bin/azurite-blob" \
    --blobHost "$ip" --blobPort "$port" --disableTelemetry --skipApiVersionCheck --silent
}

"$1" &
# The caller ends it by closing its input.
read -rt 600 || true
