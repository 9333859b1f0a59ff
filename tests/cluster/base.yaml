# What the demo and the tests need beside Weir. Pods reach no hub, so one pod stands in for it, and sends the load too.
apiVersion: v1
kind: Namespace
metadata:
  name: weir-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: weir-test
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: testkit, namespace: weir-test}
---
apiVersion: v1
kind: Pod
metadata:
  name: testkit
  namespace: weir-test
  labels: {app: testkit}
spec:
  serviceAccountName: testkit
  terminationGracePeriodSeconds: 0
  # Tests cut and drain the other nodes.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - key: kubernetes.io/hostname
                operator: NotIn
                values: [node2, node3, node4, node5, node6, node7, node8, node9]
  containers:
    - name: testkit
      image: localhost/weir-testkit:dev
      command: [weir-testkit, mirror, --listen, "[::]:8000", --folder, /models]
      # With no request, busy model pods would starve it, and the load would have gaps.
      resources: {requests: {cpu: 200m}}
      readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: mirror, namespace: weir-test}
spec:
  selector: {app: testkit}
  ports: [{port: 80, targetPort: 8000}]
