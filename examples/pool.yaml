# Three teams share every NVIDIA GPU of the cluster. Apply it with -n weir-system.
apiVersion: serving.weir.dev/v1alpha1
kind: GpuPool
metadata: {name: main}
spec:
  members:
    - {namespace: search, guaranteed: 8}
    - {namespace: support, guaranteed: 4}
    - {namespace: research, priority: -1}
