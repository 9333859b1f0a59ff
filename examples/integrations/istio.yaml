# For Istio in STRICT mode. Weir calls pods at their own addresses, and Istio encrypts such calls only to the TCP ports
# of a headless Service. Apply this in Weir's namespace, and in each that has InferenceServices.
apiVersion: v1
kind: Service
metadata: {name: weir-model-pods}
spec:
  clusterIP: None
  # Pods report while they download, load and drain.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/managed-by: weir}
  ports:
    - {name: tcp-inference, port: 8080}
    - {name: tcp-admin, port: 9090}
---
apiVersion: v1
kind: Service
metadata: {name: weir-gateway-pods}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: weir, app.kubernetes.io/component: gateway}
  ports:
    - {name: tcp-admin, port: 9090}
