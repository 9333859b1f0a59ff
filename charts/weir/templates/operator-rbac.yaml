apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
{{ include "weir.rights" (list . "operator" (.Files.Get "files/operator-rules.yaml")) }}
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
  # To find the gateways.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [serving.weir.dev], resources: [callers, modelaliases, gpupools], verbs: [list, watch]}
  - {apiGroups: [serving.weir.dev], resources: [callers/status, modelaliases/status, gpupools/status], verbs: [patch]}
  - {apiGroups: [serving.weir.dev], resources: [usagerecords], verbs: [get, list, create, update, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-operator}
subjects:
  - {kind: ServiceAccount, name: weir-operator, namespace: {{ .Release.Namespace }}}
{{- if include "weir.watchesNodes" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-nodes
rules:
  # To start a pod's successor when its node is cordoned or lost, and to count the GPUs of a pool.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: weir-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weir-nodes}
subjects:
  - {kind: ServiceAccount, name: weir-operator, namespace: {{ .Release.Namespace }}}
{{- end }}
