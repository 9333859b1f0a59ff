#!/usr/bin/env bash
# Runs Argo CD's controller and repository server against the cluster, until it is ended or ten minutes have passed.
# Usage: cluster.sh NAME exec argo-cd.sh NAMESPACE REDIS_PORT REPO_PORT METRICS_PORT METRICS_PORT
set -euo pipefail

work=$(mktemp -d)
trap 'kill $(jobs -p); rm -rf "$work"' EXIT
export HOME=$work TMPDIR=$work ARGOCD_FAKE_IN_CLUSTER=true ARGOCD_GPG_ENABLED=false ARGOCD_PLUGINSOCKFILEPATH=$work

redis-server --bind 127.0.0.1 --port "$2" --save "" --dir "$work" &
ARGOCD_BINARY_NAME=argocd-repo-server argocd --redis "127.0.0.1:$2" \
  --address 127.0.0.1 --port "$3" --metrics-address 127.0.0.1 --metrics-port "$4" &
ARGOCD_BINARY_NAME=argocd-application-controller argocd --namespace "$1" --redis "127.0.0.1:$2" \
  --repo-server "127.0.0.1:$3" --metrics-port "$5" &
# The caller ends it by closing its input.
read -rt 600 || true
