# Whoever may view or edit a namespace's Deployments may do the same with its InferenceServices.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [serving.weir.dev], resources: [inferenceservices, inferenceservices/scale], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [serving.weir.dev]
    resources: [inferenceservices, inferenceservices/scale]
    verbs: [create, update, patch, delete, deletecollection]
