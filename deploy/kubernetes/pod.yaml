# Pod settings shared by the training server and the replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # Otherwise a Service named "neurond" would set NEUROND_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35  # the preStop sleep, the server's --grace, and a margin
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: neurond
          image: neurond
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          envFrom:
            - configMapRef: {name: neurond}
            - secretRef: {name: neurond-tokens}
            - secretRef: {name: neurond-store, optional: true}  # not needed with workload identity
          volumeMounts:
            - {name: tmp, mountPath: /tmp}  # uploads, sockets and metrics
          # The health check does not read the store, so a store outage does not remove pods from the Services.
          startupProbe: {grpc: {port: 50051}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 300}
          readinessProbe: {grpc: {port: 50051}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {grpc: {port: 50051}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            preStop: {sleep: {seconds: 5}}  # time for the Services to remove the pod's endpoint
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
