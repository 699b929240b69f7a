# Flagger sends no headers, so the token is in the address: use one with only the scope `decide`.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: shop-agent}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: shop-agent}
  service: {port: 8080}
  analysis:
    interval: 1m
    threshold: 5
    stepWeight: 10
    maxWeight: 30
    webhooks:
      # 200 only on `promote`. On anything else, Flagger waits.
      - name: tracejury-promote
        type: confirm-promotion
        url: http://tracejury.default:4318/api/flagger/promote?token=DECIDE_TOKEN
        metadata:
          service: shop-agent
          version: &version 1.8.0  # the canary's service.version; set it with the image
          share: "0.3"  # This hook is called at maxWeight. With it, a canary that loses its traces is held.
      # This hook is inverted: 200 means roll back, and we give it only on `rollback`.
      - name: tracejury-rollback
        type: rollback
        url: http://tracejury.default:4318/api/flagger/rollback?token=DECIDE_TOKEN
        metadata: {service: shop-agent, version: *version}
