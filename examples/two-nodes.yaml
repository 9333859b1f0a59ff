# A model that no one node holds. Each replica is two pods with eight GPUs each.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: deepseek
spec:
  model:
    source: hf://deepseek-ai/DeepSeek-V3.1
    # A ReadWriteMany claim, so that the model is downloaded once for all pods.
    cacheClaim: models
  engine:
    kind: vllm
    nodes: 2
    resources:
      limits: {nvidia.com/gpu: 8, memory: 512Gi}
