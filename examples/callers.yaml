# These two belong in Weir's own namespace. Give the Caller a key with: kubectl weir key create team-a
apiVersion: serving.weir.dev/v1alpha1
kind: Caller
metadata: {name: team-a}
spec:
  models: [default/*, big]
  limits: {requestsPerMinute: 600, tokensPerMinute: 200000}
---
apiVersion: serving.weir.dev/v1alpha1
kind: ModelAlias
metadata: {name: big}
spec:
  targets: [{service: default/chat}]
