# An agent with the receiver beside it. The receiver listens on loopback, so it needs no token and no secret.
apiVersion: v1
kind: ConfigMap
metadata: {name: tracejury-sidecar}
data:
  tracejury.yaml: |
    log: {kafka: {bootstrap_servers: [kafka:9092]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop-agent}
spec:
  selector:
    matchLabels: {app: shop-agent}
  template:
    metadata:
      labels: {app: shop-agent}
    spec:
      # An init container that restarts is stopped after the agent, so it takes the agent's last spans.
      initContainers:
        - name: tracejury
          restartPolicy: Always
          image: tracejury-sidecar:0.2.0
          args: [serve, --config, /etc/tracejury/tracejury.yaml, --role, receiver]
          # The kubelet cannot reach loopback, so the probes run inside.
          startupProbe:
            exec: &probe
              command: [python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4318/healthz')"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe: {exec: *probe, periodSeconds: 30, timeoutSeconds: 5}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tracejury, mountPath: /etc/tracejury}]
      containers:
        - name: agent
          image: shop-agent:1.8.0
          env:
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}  # Python's default is gRPC.
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "service.name=shop-agent,service.version=1.8.0"}
      volumes: [{name: tracejury, configMap: {name: tracejury-sidecar}}]
