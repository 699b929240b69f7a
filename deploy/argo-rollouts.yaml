# `rollback` aborts the rollout, `promote` lets it go on, and `wait` is inconclusive. See docs/deploy.md.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: tracejury}
spec:
  args:
    - name: service
    - name: version
    - {name: share, value: ""}  # With the canary's part of the traffic, one that loses its traces is held.
    # The controller asks from its own namespace, so the address needs ours.
    - {name: address, value: "http://tracejury.default.svc:4318"}
    - name: token
      valueFrom: {secretKeyRef: {name: tracejury, key: DECIDE_TOKEN}}
  metrics:
    - name: decision
      interval: 1m
      successCondition: result == "promote"
      failureCondition: result == "rollback"
      # With no decision in this many looks, the rollout pauses for a person. Keep it longer than the deadline.
      count: 120
      inconclusiveLimit: 120
      # Errors abort a rollout, and our being down is no reason to. Each is retried after 10 s, whatever the interval.
      consecutiveErrorLimit: 1000000000
      consecutiveSuccessLimit: 1  # needs Argo Rollouts 1.8
      provider:
        web:
          url: "{{args.address}}/api/releases/{{args.service}}/{{args.version}}?share={{args.share}}"
          headers: [{key: Authorization, value: "Bearer {{args.token}}"}]
          jsonPath: "{$.decision}"
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: shop-agent}
spec:
  replicas: 10
  selector:
    matchLabels: {app: shop-agent}
  # Without `scaleDown`, the Deployment's own pods take each new image too, and go on serving it after a rollback.
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: shop-agent, scaleDown: onsuccess}
  strategy:
    canary:
      steps:
        - setWeight: 10
        - analysis:
            templates: [{templateName: tracejury}]
            args:
              - {name: service, value: shop-agent}
              - {name: version, value: 1.8.0}  # the canary's service.version; set it with the image
              - {name: share, value: "0.1"}  # the weight of the step before
        - setWeight: 100
