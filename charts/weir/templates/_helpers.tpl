{{/* Takes the component's name. */}}
{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and the image's name. */}}
{{- define "weir.image" -}}
{{- $image := (first .).Values.image -}}
{{- $repository := printf "%s/%s" (trimSuffix "/" $image.registry) (last .) -}}
{{- with get ($image.digests | default dict) (last .) -}}
{{- printf "%s@%s" $repository . | quote -}}
{{- else -}}
{{- printf "%s:%v" $repository (ternary $image.tag (int64 $image.tag) (kindIs "string" $image.tag)) | quote -}}
{{- end -}}
{{- end }}

{{/* Takes the root context, and gives nothing for images that run anywhere. */}}
{{- define "weir.architecture" -}}
{{- if ne (toString .Values.image.architecture) "any" }}{{ .Values.image.architecture | default "amd64" }}{{ end }}
{{- end }}

{{/* These two take the root context, and give "true" or nothing. */}}
{{- define "weir.watchesNodes" -}}
{{- if kindIs "bool" .Values.watchNodes | ternary .Values.watchNodes (empty .Values.watchNamespaces) }}true{{ end }}
{{- end }}

{{- define "weir.isOpenShift" -}}
{{- if kindIs "bool" .Values.openShift | ternary .Values.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Takes the root context and the component's name. */}}
{{- define "weir.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-{{ last . }}
  namespace: {{ (first .).Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "weir.selector" (last .) | nindent 6 }}
{{- end }}

{{/* Takes the root context. */}}
{{- define "weir.namespaces" -}}
{{- with .Values.watchNamespaces -}}
- {name: WEIR_NAMESPACES, value: {{ uniq . | join "," | quote }}}
{{- end }}
{{- end }}

{{/* Takes the root context, the component's name and its rules, and grants them wherever Weir serves. */}}
{{- define "weir.rights" -}}
{{- $root := first . -}}
{{- $account := print "weir-" (index . 1) -}}
{{- $rules := last . -}}
{{- range $root.Values.watchNamespaces | default (list "") | uniq }}
{{- $kind := ternary "ClusterRole" "Role" (empty .) }}
{{- $metadata := ternary (dict "name" $account) (dict "name" (print $account "-services") "namespace" .) (empty .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $root.Release.Namespace }}}
{{- end }}
{{- end }}
