# For `promtool test rules`: each alert is quiet, fires once for two operator replicas, and clears.
rule_files: [../../../charts/weir/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_service_health_level{namespace="team",inference_service="chat",pod="a"}', values: 1 1 2 2 2 2 1}
      - {series: 'weir_service_health_level{namespace="team",inference_service="chat",pod="b"}', values: 1 1 2 2 2 2 1}
    alert_rule_test:
      - {eval_time: 3m, alertname: WeirServiceCritical}
      - eval_time: 4m
        alertname: WeirServiceCritical
        exp_alerts:
          - exp_labels: {namespace: team, inference_service: chat, severity: critical}
            exp_annotations:
              summary: "team/chat is Critical."
              description: "For the cause, run: kubectl describe infer -n team chat"
      - {eval_time: 6m, alertname: WeirServiceCritical}
  - interval: 1m
    input_series:
      - {series: 'weir_service_stalled_replicas{namespace="team",inference_service="chat",pod="a"}', values: 0 0 1 0x9}
      - {series: 'weir_service_stalled_replicas{namespace="team",inference_service="chat",pod="b"}', values: 0 0 1 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: WeirEngineStalled}
      - eval_time: 3m
        alertname: WeirEngineStalled
        exp_alerts:
          - exp_labels: {namespace: team, inference_service: chat, severity: warning}
            exp_annotations:
              summary: "An engine of team/chat has stalled."
              description: "It is being restarted. Read its log with kubectl logs --previous."
      - {eval_time: 9m, alertname: WeirEngineStalled}
  - interval: 1m
    input_series:
      - {series: 'weir_service_scaling_limited{namespace="team",inference_service="chat",pod="a"}', values: 0 1x12 0}
      - {series: 'weir_service_scaling_limited{namespace="team",inference_service="chat",pod="b"}', values: 0 1x12 0}
    alert_rule_test:
      - {eval_time: 9m, alertname: WeirAtReplicaLimit}
      - eval_time: 12m
        alertname: WeirAtReplicaLimit
        exp_alerts:
          - exp_labels: {namespace: team, inference_service: chat, severity: warning}
            exp_annotations:
              summary: "team/chat needs more replicas than it can have."
              description: "Its ScalingLimited condition says what holds it back."
      - {eval_time: 14m, alertname: WeirAtReplicaLimit}
  - interval: 1m
    input_series:
      - {series: 'weir_service_report_age_seconds{namespace="team",inference_service="chat",pod="a"}', values: 1 60 120 180 240 1}
      - {series: 'weir_service_report_age_seconds{namespace="team",inference_service="chat",pod="b"}', values: 1 60 120 180 240 300}
    alert_rule_test:
      - {eval_time: 2m, alertname: WeirReportsStale}
      - eval_time: 4m
        alertname: WeirReportsStale
        exp_alerts:
          - exp_labels: {namespace: team, inference_service: chat, severity: warning}
            exp_annotations:
              summary: "A ready pod of team/chat is not reporting its load."
              description: "No replica is removed meanwhile. Check that the operator can reach port 9090 of the pods."
      - {eval_time: 5m, alertname: WeirReportsStale}
  - interval: 1m
    input_series:
      - {series: 'weir_operator_leader{pod="a"}', values: 1 0x9}
      - {series: 'weir_operator_leader{pod="b"}', values: 0x8 1 1}
    alert_rule_test:
      - {eval_time: 4m, alertname: WeirOperatorDown}
      - eval_time: 7m
        alertname: WeirOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No Weir operator is leading."
              description: "Models go on serving, but are neither graded nor scaled, and the other Weir alerts cannot fire."
      - {eval_time: 9m, alertname: WeirOperatorDown}
  - interval: 1m
    input_series:
      - {series: 'weir_service_failure_ratio{namespace="team",inference_service="chat",pod="a"}', values: 1 0.04 0.1x3 0}
      - {series: 'weir_service_failure_ratio{namespace="team",inference_service="chat",pod="b"}', values: 1 0.04 0.1x3 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: WeirRequestsFailing}
      - eval_time: 4m
        alertname: WeirRequestsFailing
        exp_alerts:
          - exp_labels: {namespace: team, inference_service: chat, severity: warning}
            exp_annotations:
              summary: "Requests to team/chat are failing."
              description: "Its status names the pods whose engines fail. Read their logs."
      - {eval_time: 6m, alertname: WeirRequestsFailing}
