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
    metadata:
      labels: {{- include "weir.selector" "operator" | nindent 8 }}
    spec:
      serviceAccountName: weir-operator
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      topologySpreadConstraints: {{- include "weir.spread" "operator" | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "weir.image" (list . "weir") }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [weir-operator]
          env:
            - {name: WEIR_LISTEN, value: "0.0.0.0:8080"}
            - {name: WEIR_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: WEIR_SIDECAR_IMAGE, value: {{ include "weir.image" (list . "weir") }}}
            - {name: WEIR_SERVER_IMAGE, value: {{ include "weir.image" (list . "weir-server") }}}
            - {name: WEIR_IMAGE_PULL_POLICY, value: {{ quote .Values.image.pullPolicy }}}
            - {name: WEIR_HUB_URL, value: {{ quote .Values.hub.url }}}
            {{- if .Values.customMetrics.enabled }}
            - {name: WEIR_CUSTOM_METRICS_LISTEN, value: "0.0.0.0:6443"}
            {{- with .Values.customMetrics.tlsSecret }}
            - {name: WEIR_TLS_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            - {name: WEIR_LOG_FORMAT, value: {{ quote .Values.operator.logFormat }}}
            - {name: WEIR_LOG_LEVEL, value: {{ quote .Values.operator.logLevel }}}
            - {name: WEIR_TERMINATION_LOG, value: /dev/termination-log}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.customMetrics.enabled }}
            - {name: https, containerPort: 6443}
            {{- end }}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 5}
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
