# Every operator replica publishes each service, so each rule takes one value among them.
groups:
  - name: weir
    rules:
      - alert: WeirServiceCritical
        expr: max by (namespace, inference_service) (weir_service_health_level) == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_service }} is Critical."
          description: "For the cause, run: kubectl describe infer -n {{ $labels.namespace }} {{ $labels.inference_service }}"
      - alert: WeirRequestsFailing
        expr: max by (namespace, inference_service) (weir_service_failure_ratio) >= 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.namespace }}/{{ $labels.inference_service }} are failing."
          description: "Its status names the pods whose engines fail. Read their logs."
      - alert: WeirEngineStalled
        expr: max by (namespace, inference_service) (max_over_time(weir_service_stalled_replicas[5m])) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "An engine of {{ $labels.namespace }}/{{ $labels.inference_service }} has stalled."
          description: "It is being restarted. Read its log with kubectl logs --previous."
      - alert: WeirAtReplicaLimit
        expr: max by (namespace, inference_service) (weir_service_scaling_limited) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.inference_service }} needs more replicas than it can have."
          description: "Its ScalingLimited condition says what holds it back."
      - alert: WeirReportsStale
        expr: min by (namespace, inference_service) (weir_service_report_age_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A ready pod of {{ $labels.namespace }}/{{ $labels.inference_service }} is not reporting its load."
          description: "No replica is removed meanwhile. Check that the operator can reach port 9090 of the pods."
      - alert: WeirOperatorDown
        expr: absent(weir_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Weir operator is leading."
          description: "Models go on serving, but are neither graded nor scaled, and the other Weir alerts cannot fire."
