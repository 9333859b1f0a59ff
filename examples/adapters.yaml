# A LoRA adapter from a bucket, beside its base model. A change of the model or the engine gets a fifth of the requests first.
#
#   kubectl create secret generic bucket --from-literal AWS_ACCESS_KEY_ID=… --from-literal AWS_SECRET_ACCESS_KEY=…
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata: {name: tuned}
spec:
  model: {source: hf://Qwen/Qwen2.5-7B-Instruct, secretName: bucket}
  engine:
    kind: vllm
    resources: {limits: {nvidia.com/gpu: 1, memory: 32Gi}}
  adapters:
    - {name: legal, source: s3://models/legal-v3}
  rollout:
    canary: {percent: 20, duration: 30m}
