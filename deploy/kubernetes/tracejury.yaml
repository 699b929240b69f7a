# It needs a Secret named tracejury, with HASHING_KEY, CLICKHOUSE_PASSWORD, ADMIN_TOKEN, SEND_TOKEN and DECIDE_TOKEN.
apiVersion: v1
kind: ConfigMap
metadata: {name: tracejury}
data:
  tracejury.yaml: |
    log: {kafka: {bootstrap_servers: [kafka:9092]}}
    store: {url: "http://clickhouse:8123/tracejury", user: tracejury, password: "${CLICKHOUSE_PASSWORD}"}
    deidentify: {key: "${HASHING_KEY}"}
    access:
      tokens:
        - {name: on-call, token: "${ADMIN_TOKEN}", scopes: [admin]}
        - {name: signals, token: "${SEND_TOKEN}", scopes: [send]}
        - {name: rollouts, token: "${DECIDE_TOKEN}", scopes: [decide]}
    monitor: {deadline: {after: 1h, then: promote}}
    alerts: {public_url: "https://tracejury.example.org"}
---
# At most as many as the topics have partitions.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tracejury-worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: tracejury-worker}
  template:
    metadata:
      labels: {app: tracejury-worker}
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      containers:
        - name: tracejury
          image: tracejury:0.2.0
          args: [serve, --config, /etc/tracejury/tracejury.yaml, --host, 0.0.0.0, --role, worker]
          envFrom: [{secretRef: {name: tracejury}}]
          ports: [{name: http, containerPort: 4318}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/tracejury}, {name: tmp, mountPath: /tmp}]
      volumes: [{name: config, configMap: {name: tracejury}}, {name: tmp, emptyDir: {}}]
---
# The number after the slash in --shard must equal the replicas.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tracejury-judge}
spec:
  replicas: 2
  serviceName: tracejury-judge
  selector:
    matchLabels: {app: tracejury-judge}
  template:
    metadata:
      labels: {app: tracejury-judge}
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      containers:
        - name: tracejury
          image: tracejury:0.2.0
          args: [serve, --config, /etc/tracejury/tracejury.yaml, --host, 0.0.0.0, --role, judge, --shard, "$(INDEX)/2"]
          env:
            - name: INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          envFrom: [{secretRef: {name: tracejury}}]
          ports: [{name: http, containerPort: 4318}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/tracejury}, {name: tmp, mountPath: /tmp}]
      volumes: [{name: config, configMap: {name: tracejury}}, {name: tmp, emptyDir: {}}]
---
# It also serves the API and the console. During an update two run briefly, and send the same alert ids.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tracejury-monitor}
spec:
  replicas: 1
  selector:
    matchLabels: {app: tracejury-monitor}
  template:
    metadata:
      labels: {app: tracejury-monitor}
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      containers:
        - name: tracejury
          image: tracejury:0.2.0
          args: [serve, --config, /etc/tracejury/tracejury.yaml, --host, 0.0.0.0, --role, monitor]
          envFrom: [{secretRef: {name: tracejury}}]
          ports: [{name: http, containerPort: 4318}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/tracejury}, {name: tmp, mountPath: /tmp}]
      volumes: [{name: config, configMap: {name: tracejury}}, {name: tmp, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: tracejury}
spec:
  selector: {app: tracejury-monitor}
  ports: [{name: http, port: 4318}]
