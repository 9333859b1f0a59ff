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
