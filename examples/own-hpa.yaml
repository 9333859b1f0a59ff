# Your own HPA, on one of Weir's metrics. Needs the chart's customMetrics.enabled=true.
apiVersion: serving.weir.dev/v1alpha1
kind: InferenceService
metadata: {name: chat-own-hpa}
spec:
  model: {source: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF/qwen2.5-0.5b-instruct-q4_k_m.gguf}
  engine: {slots: 4}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: chat-own-hpa}
spec:
  scaleTargetRef: {apiVersion: serving.weir.dev/v1alpha1, kind: InferenceService, name: chat-own-hpa}
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: weir_in_flight}
        target: {type: AverageValue, averageValue: 3}
