# A leader and a standby, builders, and a runner on each labelled node. It needs a PostgreSQL
# server and two secrets: see docs/operating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hone
resources: [coordinator.yaml, builder.yaml, runner.yaml, gpu-runner.yaml]
images:
  - name: hone
    newName: registry.example.org/hone
    newTag: 0.1.0
configMapGenerator:
  - name: hone-worker
    literals:
      - HONE_SERVER=hone-0.hone:7070,hone-1.hone:7070
      - HONE_TLS_CA=/keys/server.crt
      - HONE_TOKEN_FILE=/keys/worker.token
