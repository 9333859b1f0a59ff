# The last pod goes after ten idle minutes. The next request to status.url waits at the gateway while one starts.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: occasional
spec:
  model:
    source: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF/qwen2.5-0.5b-instruct-q4_k_m.gguf
  scaling:
    minReplicas: 0
    maxReplicas: 4
    idleTimeout: 10m
    target: {timeToFirstToken: 2s, attainmentPercent: 95}
