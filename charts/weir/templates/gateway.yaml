{{- if int .Values.gateway.replicas }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weir.selector" "gateway" | nindent 4 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "weir.selector" "gateway" | nindent 6 }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  template:
    metadata: {{- include "weir.podMetadata" (list . "gateway") | nindent 6 }}
    spec:
      {{- include "weir.pod" (list . "gateway") | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.gateway.drainSeconds }}
      containers:
        - name: gateway
          {{- include "weir.container" (list . "gateway") | nindent 10 }}
          env:
            - {name: WEIR_LISTEN, value: "[::]:8080"}
            - {name: WEIR_ADMIN_LISTEN, value: "[::]:9090"}
            - {name: WEIR_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: WEIR_MAX_QUEUE_BYTES, value: {{ mul .Values.gateway.queueMiB 1048576 | quote }}}
            {{- with .Values.gateway.allowedOrigins }}
            - {name: WEIR_ALLOWED_ORIGINS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if .Values.gateway.accessLog }}
            - {name: WEIR_ACCESS_LOG, value: "true"}
            {{- end }}
            {{- include "weir.namespaces" . | nindent 12 }}
            {{- include "weir.env" (list . "gateway") | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: admin}, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weir.selector" "gateway" | nindent 4 }}
  {{- with (.Values.gateway.service).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- /* ClusterIP is left unsaid, so that an upgrade keeps a type that was set with kubectl. */}}
  {{- if has (.Values.gateway.service).type (list "NodePort" "LoadBalancer") }}
  type: {{ .Values.gateway.service.type }}
  {{- end }}
  selector: {{- include "weir.selector" "gateway" | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
{{ include "weir.disruptionBudget" (list . "gateway") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
---
# The key by which gateways prove themselves to sidecars. The operator or a gateway fills it.
apiVersion: v1
kind: Secret
metadata:
  name: weir-gateway-key
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir-gateway-key
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [weir-gateway-key], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-gateway-key
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-gateway-key}
subjects:
  - {kind: ServiceAccount, name: weir-gateway, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: weir-operator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [serving.weir.dev], resources: [callers, modelaliases], verbs: [list, watch]}
  # To find the other gateways.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir-gateway
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-gateway}
subjects:
  - {kind: ServiceAccount, name: weir-gateway, namespace: {{ .Release.Namespace }}}
{{ include "weir.rights" (list . "gateway" (.Files.Get "files/gateway-rules.yaml")) }}
{{- end }}
