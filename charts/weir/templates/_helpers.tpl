{{/* Takes the component's name. */}}
{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and the image's name. */}}
{{- define "weir.image" -}}
{{- $image := (first .).Values.image -}}
{{- printf "%s/%s:%v" (trimSuffix "/" $image.registry) (last .) $image.tag | quote -}}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "weir.spread" -}}
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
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
