{{- /* A template, because Helm never upgrades what is in crds/. */ -}}
{{- if .Values.crds.install }}
{{- $definition := .Files.Get "files/inferenceservices.yaml" | fromYaml }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $definition }}
{{- end }}
