#!/usr/bin/env bash
# Runs Rotel, which prints the spans that it gets, until it is ended or ten minutes have passed.
# Usage: cluster.sh NAME exec otlp-receiver.sh GRPC_ADDRESS HTTP_ADDRESS
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

trap 'kill $(jobs -p)' EXIT
libraries=$("$WEIR_TEST_PYTHON" -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')
packages=$("$WEIR_TEST_PYTHON" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
LD_LIBRARY_PATH=$libraries "$packages/rotel/rotel-agent" start --otlp-grpc-endpoint "$1" --otlp-http-endpoint "$2" \
  --exporter blackhole --debug-log traces --debug-log-verbosity detailed &
# The caller ends it by closing its input.
read -rt 600 || true
