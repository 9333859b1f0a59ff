# KEDA sets the count of examples/chat.yaml's service, once its `scaling` is removed.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: chat}
spec:
  scaleTargetRef: {apiVersion: serving.weir.dev/v1alpha1, kind: InferenceService, name: chat}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: metrics-api
      metadata:
        url: http://weir-operator.weir-system.svc:8080/stats/default/chat
        valueLocation: metrics.weir_desired_replicas
        targetValue: "1"
