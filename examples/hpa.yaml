# Weir owns an HPA that follows its own policy. Needs the chart's customMetrics.enabled=true.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata: {name: chat-hpa}
spec:
  model: {source: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF/qwen2.5-0.5b-instruct-q4_k_m.gguf}
  scaling: {mode: HPA, maxReplicas: 4}
