# How the cluster tests have Weir installed.
hub: {url: "http://mirror.weir-test.svc"}
customMetrics: {enabled: true}
