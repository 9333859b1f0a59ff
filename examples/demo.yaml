# What `make demo` applies: one slot a pod, so that a few clients are an overload. The model is on the demo's mirror.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: chat
spec:
  model:
    source: hf://weir/demo/smollm2.gguf
  engine:
    slots: 1
    contextLength: 1024
    resources:
      requests: {cpu: 100m}
      limits: {cpu: 1, memory: 1Gi}
  scaling:
    maxReplicas: 3
    scaleDownDelay: 10s
