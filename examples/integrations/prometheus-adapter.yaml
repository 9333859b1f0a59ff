# Values for the prometheus-adapter chart, which then serves Weir's metrics under the same names.
# Needs Weir's monitoring.podMonitor and monitoring.serviceMonitor.
rules:
  custom:
    - seriesQuery: '{__name__=~"weir_(queue_depth|in_flight|tokens_per_second|[cg]pu_utilization_ratio)",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: avg by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
    - seriesQuery: '{__name__=~"weir_service_(queue_depth|in_flight|tokens_per_second|[cg]pu_utilization_ratio|desired_replicas)"}'
      resources:
        overrides:
          namespace: {resource: namespace}
          inference_service: {group: serving.weir.dev, resource: inferenceservice}
      name: {matches: "^weir_service_(.*)$", as: "weir_${1}"}
      metricsQuery: max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
