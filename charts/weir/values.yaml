image:
  # Holds the images `weir` and `weir-server`. The defaults name what `make images` builds.
  registry: localhost
  tag: dev
  pullPolicy: IfNotPresent
  # For the operator. Model pods take theirs from the resource's pod.imagePullSecrets.
  pullSecrets: []

operator:
  # One leads; the others are ready to take over.
  replicas: 1
  # text or json
  logFormat: text
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

hub:
  # Where hf:// sources are downloaded from.
  url: https://huggingface.co

crds:
  # Installs and upgrades the CustomResourceDefinition. `helm uninstall` keeps it, and so every InferenceService.
  install: true
