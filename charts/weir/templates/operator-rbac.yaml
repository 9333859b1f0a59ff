apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
---
# No Secrets, no deletes but of HPAs, and no writes to a resource's spec but its count.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-operator
rules:
  - {apiGroups: [serving.weir.dev], resources: [inferenceservices], verbs: [list, watch]}
  - {apiGroups: [serving.weir.dev], resources: [inferenceservices/status, inferenceservices/scale], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  # The patch sets a deletion cost before a scale-down.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: weir-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weir-operator}
subjects:
  - {kind: ServiceAccount, name: weir-operator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
rules:
  # A create cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [weir-operator], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-operator}
subjects:
  - {kind: ServiceAccount, name: weir-operator, namespace: {{ .Release.Namespace }}}
