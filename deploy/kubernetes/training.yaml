apiVersion: apps/v1
kind: Deployment
metadata:
  name: neurond-training
spec:
  # An upload is local to the server that received it, so the Service must never have more than 1 pod.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: neurond, role: training}
  template:
    metadata:
      labels: {app: neurond, role: training}
    spec:
      containers:
        - name: neurond
          resources:  # the server derives its thread counts and default limits from these values
            requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi}
            limits: {cpu: "4", memory: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: neurond-training
spec:
  selector: {app: neurond, role: training}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8080}
