apiVersion: v2
name: weir
description: Serves LLMs on Kubernetes, grades their health and scales them on queue depth and tokens per second.
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from here.
kubeVersion: ">=1.29.0-0"
