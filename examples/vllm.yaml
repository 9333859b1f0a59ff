# vLLM on one GPU a replica.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: qwen
spec:
  model:
    source: hf://Qwen/Qwen2.5-7B-Instruct
  engine:
    kind: vllm
    resources:
      limits: {nvidia.com/gpu: 1, memory: 32Gi}
  scaling:
    maxReplicas: 4
