# No deletes of a Deployment or a Service, and no writes to a resource's spec but its count.
- {apiGroups: [serving.weir.dev], resources: [inferenceservices], verbs: [list, watch]}
- {apiGroups: [serving.weir.dev], resources: [inferenceservices/status, inferenceservices/scale], verbs: [patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
- {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
# Only for rollout.canary: each revision is sized for its share.
- {apiGroups: [apps], resources: [replicasets], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets/scale], verbs: [patch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
# The patch gives a running pod its settings, and sets a deletion cost before a scale-down.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
# For engine.nodes: it creates a group's workers, marks the group ready, and deletes one that is broken.
# The delete also replaces a pod whose source moved before it was downloaded.
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# Only for an apiKeySecret that running pods do not mount. It cannot list or watch Secrets.
- {apiGroups: [""], resources: [secrets], verbs: [get]}
# The list tells why a volume is not mounted.
- {apiGroups: [""], resources: [events], verbs: [create, list]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
# Only to say in its status that a Caller, an alias or a pool outside Weir's own namespace does nothing.
- {apiGroups: [serving.weir.dev], resources: [callers, modelaliases, gpupools], verbs: [list, watch]}
- {apiGroups: [serving.weir.dev], resources: [callers/status, modelaliases/status, gpupools/status], verbs: [patch]}
