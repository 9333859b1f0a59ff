# A small public chat model on CPUs, from one to four replicas.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: chat
spec:
  model:
    source: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF/qwen2.5-0.5b-instruct-q4_k_m.gguf
  engine:
    resources:
      requests: {cpu: 1, memory: 1Gi}
      limits: {cpu: 2, memory: 2Gi}
  scaling:
    maxReplicas: 4
