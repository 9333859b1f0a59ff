{{/* What the operator's and the gateway's pods have in common. Each takes the root context and the component's name. */}}

{{- define "weir.podMetadata" -}}
{{- $own := index (first .).Values (last .) -}}
{{- /* In a merge the first wins, so the selector's labels stay. */ -}}
labels: {{- merge (include "weir.selector" (last .) | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 2 }}
{{- $annotations := $own.podAnnotations | default dict | deepCopy }}
{{- /* The API server is outside any mesh, and this port has TLS of its own. */}}
{{- if and (eq (last .) "operator") (first .).Values.customMetrics.enabled }}
{{- $annotations = merge $annotations (dict "traffic.sidecar.istio.io/excludeInboundPorts" "10250") }}
{{- end }}
{{- with $annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "weir.pod" -}}
{{- $root := first . -}}
{{- $own := index $root.Values (last .) -}}
serviceAccountName: weir-{{ last . }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- $nodes := $own.nodeSelector | default dict | deepCopy }}
{{- with include "weir.architecture" $root }}
{{- if ne . (get $nodes "kubernetes.io/arch" | default .) }}
{{- fail (printf "A nodeSelector asks for %s, but image.architecture says that the images are for %s" (get $nodes "kubernetes.io/arch") .) }}
{{- end }}
{{- $_ := set $nodes "kubernetes.io/arch" . }}
{{- end }}
nodeSelector: {{ toJson $nodes }}
tolerations: {{ toJson $own.tolerations }}
topologySpreadConstraints: {{- include "weir.spread" . | nindent 2 }}
affinity: {{- include "weir.affinity" . | nindent 2 }}
{{- with $own.extraVolumes }}
volumes: {{ toJson . }}
{{- end }}
{{- /* No user is named: the image has a numeric one, and OpenShift assigns its own. */}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "weir.spread" -}}
{{- $own := index (first .).Values (last .) -}}
{{- $selector := dict "matchLabels" (include "weir.selector" (last .) | fromYaml) -}}
{{- /* Counting only one revision keeps a rollout from leaving the new pods on one node. */ -}}
{{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash") -}}
{{- $constraints := $own.topologySpreadConstraints | default (list $overNodes) | deepCopy -}}
{{- range $constraints }}
{{- $_ := set . "labelSelector" (.labelSelector | default $selector) }}
{{- end }}
{{- toYaml $constraints }}
{{- end }}

{{/* Zones are an anti-affinity, because a constraint on them would stop all spreading over nodes that have no zone. */}}
{{- define "weir.affinity" -}}
{{- $affinity := (index (first .).Values (last .)).affinity | default dict -}}
{{- with $affinity }}
{{- toYaml . }}
{{ end }}
{{- if not (hasKey $affinity "podAntiAffinity") -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: topology.kubernetes.io/zone
        labelSelector:
          matchLabels: {{- include "weir.selector" (last .) | nindent 12 }}
{{- end }}
{{- end }}

{{- define "weir.container" -}}
{{- $root := first . -}}
{{- $own := index $root.Values (last .) -}}
command: [weir-{{ last . }}]
image: {{ include "weir.image" (list $root "weir") }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{ toJson $own.resources }}
{{- with $own.extraVolumeMounts }}
volumeMounts: {{ toJson . }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "weir.env" -}}
{{- $own := index (first .).Values (last .) -}}
- {name: WEIR_LOG_FORMAT, value: {{ quote $own.logFormat }}}
- {name: WEIR_LOG_LEVEL, value: {{ quote $own.logLevel }}}
- {name: WEIR_TERMINATION_LOG, value: /dev/termination-log}
{{- range $own.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}
