# Your own OpenAI-compatible server, with its model on a claim and a count that `kubectl scale` sets.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata:
  name: custom
spec:
  model:
    source: pvc://models/my-model
  engine:
    kind: custom
    image: registry.example.com/my-server:1.0
    command: [my-server, --host, 127.0.0.1, --port, "8000"]
    args: [--model, $(WEIR_MODEL_PATH), --parallel, $(WEIR_SLOTS)]
    slots: 16
    resources:
      limits: {nvidia.com/gpu: 1}
  replicas: 2
