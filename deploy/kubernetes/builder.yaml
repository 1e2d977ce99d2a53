# A builder would spoil a runner's timings, so none starts on a node with the label hone/runner. If a
# node gets the label later, its runner preempts the builders there, since they rank below all pods
# of the default priority.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: hone-builder
value: -1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hone-builder
spec:
  replicas: 2
  selector:
    matchLabels: {app: hone-builder}
  template:
    metadata:
      labels: {app: hone-builder}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      priorityClassName: hone-builder
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: hone/runner, operator: DoesNotExist}]
      containers:
        - name: builder
          image: hone
          command: [hone-builder, --jobs=4]
          envFrom:
            - configMapRef: {name: hone-worker}
          resources:
            requests: {cpu: "4", memory: 2Gi}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: hone-keys
            defaultMode: 0440
            items:
              - {key: server.crt, path: server.crt}
              - {key: worker.token, path: worker.token}
