{{/* Takes the root context and the component's name, and gives one peer. */}}
{{- define "weir.peer" -}}
- namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote (first .).Release.Namespace }}}}
  podSelector: {matchLabels: {{ include "weir.selector" (last .) | fromYaml | toJson }}}
{{- end }}

{{/* Takes the root context, and gives the rule for an admin port. */}}
{{- define "weir.adminRule" -}}
- ports: [{port: 9090}]
  from:
    {{- include "weir.peer" (list . "operator") | nindent 4 }}
    {{- range .Values.networkPolicies.monitors }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Takes the root context. The operator makes one policy of it for each service. */}}
{{- define "weir.modelPolicy" -}}
policyTypes: [Ingress]
ingress:
  - ports: [{port: 8080}]
    from:
      - podSelector: {}
      {{- include "weir.peer" (list . "gateway") | nindent 6 }}
  {{- include "weir.adminRule" . | nindent 2 }}
{{- end }}

{{- if (.Values.networkPolicies).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "weir.selector" "operator" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # No selector names the API server. This port asks for its client certificate.
    - ports: [{port: 10250}]
    {{- /* A rule with no peers would let everyone in. */}}
    {{- with .Values.networkPolicies.monitors }}
    - {ports: [{port: 8080}], from: {{ toJson . }}}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "weir.selector" "gateway" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- include "weir.adminRule" . | nindent 4 }}
        {{- /* Gateways tell each other what callers have spent. */}}
        {{- include "weir.peer" (list . "gateway") | nindent 8 }}
    {{- with .Values.networkPolicies.clients }}
    - {ports: [{port: 8080}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
