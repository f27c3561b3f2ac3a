apiVersion: apps/v1
kind: Deployment
metadata:
  name: neurond-replicas
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: neurond, role: replica}
  template:
    metadata:
      labels: {app: neurond, role: replica}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: neurond, role: replica}
      containers:
        - name: neurond
          env:
            - {name: NEUROND_READ_ONLY, value: "true"}
            # gRPC resolves DNS again only when a connection closes, so this limit lets clients discover new replicas.
            - {name: NEUROND_CONNECTION_SECONDS, value: "60"}
            # With about 200 MiB for the process and the rest for messages in transit, these fill the memory limit.
            - {name: NEUROND_CACHE_MIB, value: "384"}
            - {name: NEUROND_MAX_PENDING_MIB, value: "256"}
            - {name: NEUROND_MAX_MESSAGE_MIB, value: "16"}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
---
# Headless: its name resolves to every ready replica, and a gRPC client with round_robin balances calls across them.
apiVersion: v1
kind: Service
metadata:
  name: neurond-replicas
spec:
  clusterIP: None
  selector: {app: neurond, role: replica}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
---
# HTTP clients open several connections, which an ordinary Service balances.
apiVersion: v1
kind: Service
metadata:
  name: neurond-http
spec:
  selector: {app: neurond, role: replica}
  ports:
    - {name: http, port: 8080}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: neurond-replicas
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: neurond-replicas}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: neurond-replicas
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: neurond, role: replica}
