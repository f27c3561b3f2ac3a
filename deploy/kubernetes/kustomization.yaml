# Set the image and the store below, create the 2 secrets (docs/guides/deployment.md), then run:
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - training.yaml
  - replicas.yaml
  # - route.yaml  # requires a Gateway in the cluster
images:
  - name: neurond
    newName: registry.example/neurond
    newTag: 0.1.0
configMapGenerator:
  - name: neurond
    literals:
      - NEUROND_STORE=s3://my-bucket/neurond
      - AWS_REGION=us-east-1
      - NEUROND_HTTP_PORT=8080
      - NEUROND_METRICS_HOST=0.0.0.0
      - NEUROND_METRICS_PORT=9090
patches:
  - path: pod.yaml
    target: {kind: Deployment, name: neurond-(training|replicas)}
