{{- if int .Values.gateway.replicas }}
{{- with .Values.gateway.httpRoute }}
{{- if .enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: weir-gateway
  namespace: {{ $.Release.Namespace }}
  annotations: {{ toJson (.annotations | default dict) }}
spec:
  {{- /* The API's defaults are spelled out, so that GitOps tools see no drift. */}}
  parentRefs:
    {{- range .parentRefs | default (list) }}
    - {{ toJson (merge (deepCopy .) (dict "group" "gateway.networking.k8s.io" "kind" "Gateway")) }}
    {{- else }}
    {{- fail "gateway.httpRoute.parentRefs must name a Gateway" }}
    {{- end }}
  {{- with .hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - matches: [{path: {type: PathPrefix, value: /}}]
      backendRefs: [{group: "", kind: Service, name: weir-gateway, port: 80, weight: 1}]
      # No limit. Envoy's default would cut a stream after 15 s.
      timeouts: {request: 0s, backendRequest: 0s}
{{- end }}
{{- end }}
{{- with .Values.gateway.ingress }}
{{- if .enabled }}
{{- $host := required "gateway.ingress.host must be set" .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: weir-gateway
  namespace: {{ $.Release.Namespace }}
  {{- /* An Ingress has no field for time-outs. These controllers would cut a long answer, or refuse a long prompt. */}}
  {{- $defaults := dict
    "nginx.ingress.kubernetes.io/proxy-read-timeout" "3600"
    "nginx.ingress.kubernetes.io/proxy-send-timeout" "3600"
    "nginx.ingress.kubernetes.io/proxy-body-size" "16m"
    "nginx.org/proxy-read-timeout" "3600s"
    "nginx.org/client-max-body-size" "16m"
    "haproxy.router.openshift.io/timeout" "1h"
    "projectcontour.io/response-timeout" "infinity" }}
  annotations: {{ toJson (merge (deepCopy (.annotations | default dict)) $defaults) }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: weir-gateway, port: {number: 80}}}}]
{{- end }}
{{- end }}
{{- end }}
