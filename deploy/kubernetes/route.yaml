# A single address for clients outside the cluster. The Gateway terminates TLS and load-balances per call.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: neurond
spec:
  parentRefs:
    - name: my-gateway
  hostnames: [neurond.example]
  rules:
    - matches:
        - method: {service: neurond.v1.ModelService, method: Predict}
        - method: {service: neurond.v1.ModelService, method: PredictStream}
        - method: {service: neurond.v1.ModelService, method: GetModel}
        - method: {service: inference.GRPCInferenceService}
      backendRefs:
        - {name: neurond-routed, port: 50051}
    - backendRefs:
        - {name: neurond-training, port: 50051}
---
# A Gateway may reject an HTTPRoute that shares a host name with a GRPCRoute.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: neurond
spec:
  parentRefs:
    - name: my-gateway
  hostnames: [http.neurond.example]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /v1}
        - path: {type: PathPrefix, value: /v2}
        - path: {type: Exact, value: /neurond.v1.ModelService/Predict}
      backendRefs:
        - {name: neurond-http, port: 8080}
    - backendRefs:
        - {name: neurond-training, port: 8080}
---
# Some Gateways do not support a headless Service as a backend.
apiVersion: v1
kind: Service
metadata:
  name: neurond-routed
spec:
  selector: {app: neurond, role: replica}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
