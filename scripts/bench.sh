#!/usr/bin/env bash
# Prints the figures of docs/benchmarks.md.
# Usage: bench.sh [TRACES [NAME...]]    TRACES is the folder of request traces, which only the last four need.
#                                       With no NAME, every benchmark runs.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
traces=${1:+$(realpath "$1")}
cd "$ROOT"

readonly LITELLM=1.108.22
readonly ALL=(sidecar gateway server metrics-api waiting hardship download trials rhythms verdict reaction operator chaos soak routing scaling fleet reality)
names=("${@:2}")
((${#names[@]})) || names=("${ALL[@]}")
for name in "${names[@]}"; do
  [[ " ${ALL[*]} " == *" $name "* ]] || die "no benchmark is named $name. There are: ${ALL[*]}"
done

bench() {
  printf '\n## %s\n\n' "$1"
  "${runner[@]}" target/release/weir-bench "$@"
}

# Only the built-in cluster's Services can be reached from here. Its HPA gets Kubernetes' default period.
bench_on_cluster() {
  local runner=(tests/cluster/cluster.sh bench exec)
  WEIR_CLUSTER=builtin WEIR_HPA_SYNC_PERIOD=15s tests/cluster/cluster.sh bench up >&2
  tests/cluster/cluster.sh bench install --set customMetrics.enabled=true >&2
  bench "$@"
  tests/cluster/cluster.sh bench down >&2
}

# With its controllers stopped, the cluster makes no real pods and leaves the synthetic ones alone.
bench_operator() {
  local runner=(tests/cluster/cluster.sh bench exec) program
  WEIR_CLUSTER=builtin tests/cluster/cluster.sh bench up >&2
  "${runner[@]}" kubectl apply --server-side -f crds/ >&2
  for program in kube-controller-manager kube-scheduler kube-proxy; do tests/cluster/cluster.sh bench signal "$program" STOP; done
  bench operator
  tests/cluster/cluster.sh bench down >&2
}

chaos() (
  trap 'tests/cluster/cluster.sh test down >&2' EXIT
  printf '\n## chaos\n\n'
  tests/cluster/cluster.sh test up >&2
  tests/cluster/cluster.sh test install -f tests/cluster/values.yaml >&2
  WEIR_CHAOS_ROUNDS=4 cargo test "${CARGO_OPTIONS[@]}" --test cluster ::chaos:: -- --nocapture
)

# It has an environment of its own, since it pins other versions of the tests' clients.
litellm_program() {
  local folder=$CACHE/litellm
  python3 -m venv "$folder"
  "$folder/bin/pip" install -q "litellm[proxy]==$LITELLM" >&2
  echo "$folder/bin/litellm"
}

need_traces() {
  [[ $traces ]] || die "$1 needs request traces: run make bench TRACES=FOLDER. docs/benchmarks.md says where to get them"
}

runner=()
trap 'tests/cluster/cluster.sh bench down' EXIT
for name in "${names[@]}"; do
  case $name in
    sidecar | metrics-api | waiting | hardship | download | trials | rhythms) bench "$name" ;;
    gateway)
      peer=$(litellm_program)
      bench gateway "$peer"
      ;;
    server)
      tests/peer/build.sh >&2
      bench server "$WEIR_TEST_MODEL" "$WEIR_TEST_PEER"
      ;;
    verdict | reaction | soak) bench_on_cluster "$name" ;;
    operator) bench_operator ;;
    chaos) chaos ;;
    routing | scaling | fleet)
      need_traces "$name"
      bench "$name" "$traces"
      ;;
    reality)
      need_traces "$name"
      bench_on_cluster "$name" "$traces"
      ;;
  esac
done
