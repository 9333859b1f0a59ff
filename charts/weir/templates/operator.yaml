{{- if regexMatch "^[^/]*//[^/]*@" (.Values.hub.proxy | default "") }}
{{- fail "hub.proxy holds a user or a password, which every model pod would show. Use hub.proxySecret in its place" }}
{{- else if regexMatch "^[^/]*//[^/]*@" .Values.hub.url }}
{{- fail "hub.url holds a user or a password, which every model pod would show. Give each service a model.secretName" }}
{{- else if and .Values.hub.proxy .Values.hub.proxySecret }}
{{- fail "Set hub.proxy or hub.proxySecret, not both: the Secret holds the proxy's whole URL" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weir.selector" "operator" | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "weir.selector" "operator" | nindent 6 }}
  template:
    metadata: {{- include "weir.podMetadata" (list . "operator") | nindent 6 }}
    spec:
      {{- include "weir.pod" (list . "operator") | nindent 6 }}
      containers:
        - name: operator
          {{- include "weir.container" (list . "operator") | nindent 10 }}
          env:
            - {name: WEIR_LISTEN, value: "[::]:8080"}
            - {name: WEIR_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: WEIR_SIDECAR_IMAGE, value: {{ include "weir.image" (list . "weir") }}}
            - {name: WEIR_SERVER_IMAGE, value: {{ include "weir.image" (list . "weir-server") }}}
            - {name: WEIR_IMAGE_PULL_POLICY, value: {{ quote .Values.image.pullPolicy }}}
            {{- with include "weir.architecture" . }}
            - {name: WEIR_ARCHITECTURE, value: {{ quote . }}}
            {{- end }}
            - {name: WEIR_HUB_URL, value: {{ quote .Values.hub.url }}}
            {{- if eq (toString .Values.operator.statusPage) "false" }}
            - {name: WEIR_NO_STATUS_PAGE, value: "true"}
            {{- end }}
            {{- if not (include "weir.watchesNodes" .) }}
            - {name: WEIR_NO_NODES, value: "true"}
            {{- end }}
            {{- if include "weir.isOpenShift" . }}
            - {name: WEIR_NO_FIXED_USER, value: "true"}
            {{- end }}
            {{- if int .Values.gateway.replicas }}
            - {name: WEIR_GATEWAY_URL, value: {{ .Values.gateway.url | default (printf "http://weir-gateway.%s.svc" .Release.Namespace) | quote }}}
            {{- end }}
            {{- if .Values.customMetrics.enabled }}
            - {name: WEIR_CUSTOM_METRICS_LISTEN, value: "[::]:10250"}
            {{- with .Values.customMetrics.tlsSecret }}
            - {name: WEIR_TLS_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with .Values.hub.proxy }}
            - {name: WEIR_DOWNLOAD_PROXY, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.hub.proxySecret }}
            - {name: WEIR_DOWNLOAD_PROXY_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- if or .Values.hub.proxy .Values.hub.proxySecret }}
            - {name: WEIR_DOWNLOAD_NO_PROXY, value: {{ quote .Values.hub.noProxy }}}
            {{- end }}
            {{- with .Values.hub.caConfigMap }}
            - {name: WEIR_DOWNLOAD_CA_CONFIG_MAP, value: {{ quote . }}}
            {{- end }}
            {{- if (.Values.networkPolicies).enabled }}
            - {name: WEIR_NETWORK_POLICY, value: {{ include "weir.modelPolicy" . | fromYaml | toJson | quote }}}
            {{- end }}
            {{- include "weir.namespaces" . | nindent 12 }}
            {{- include "weir.env" (list . "operator") | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.customMetrics.enabled }}
            {{- /* A private GKE control plane reaches pods only on 443 and 10250. */}}
            - {name: https, containerPort: 10250}
            {{- end }}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weir.selector" "operator" | nindent 4 }}
spec:
  selector: {{- include "weir.selector" "operator" | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if .Values.customMetrics.enabled }}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
---
{{ include "weir.disruptionBudget" (list . "operator") }}
