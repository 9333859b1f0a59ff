{{- if .Values.customMetrics.enabled }}
{{- /* Where nothing can be looked up, as under Argo CD, the operator leaves the API to the other provider. */}}
{{- range list "v1beta1" "v1beta2" }}
{{- $service := dig "spec" "service" dict (lookup "apiregistration.k8s.io/v1" "APIService" "" (print . ".custom.metrics.k8s.io")) }}
{{- if and $service (ne $service.name "weir-operator") }}
{{- fail (printf "%s/%s already serves custom.metrics.k8s.io, and a cluster has room for one provider. Leave customMetrics.enabled off; docs/hpa.md has rules for prometheus-adapter." $service.namespace $service.name) }}
{{- end }}
{{- end }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "weir-operator" "namespace" .Release.Namespace) | toJson }}
{{- if not .Values.customMetrics.tlsSecret }}
---
# The operator fills it.
apiVersion: v1
kind: Secret
metadata:
  name: weir-operator-tls
  namespace: {{ .Release.Namespace }}
{{- end }}
---
# The operator registers the API, and makes this the owner of its APIService.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-custom-metrics
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta2.custom.metrics.k8s.io]
    # Some clusters let only whoever may delete an object set its owner.
    verbs: [get, create, patch, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [weir-custom-metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: weir-custom-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weir-custom-metrics}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir-custom-metrics
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.customMetrics.tlsSecret | default "weir-operator-tls" | quote }}]
    verbs: [get{{ if not .Values.customMetrics.tlsSecret }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-custom-metrics
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-custom-metrics}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-authentication-reader
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-view-metrics
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
{{- end }}
