#!/bin/sh
# Stands where vLLM's own image has the command `vllm`.
export TORCH_COMPILE_DISABLE=1 TORCHDYNAMO_DISABLE=1 VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS=1
exec /opt/vllm/bin/python -m vllm.entrypoints.cli.main "$@"
