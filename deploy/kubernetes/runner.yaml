# A runner for the CPU of each node with the label hone/runner=cpu. It has no CPU limit, since
# throttling would spoil its timings.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hone-runner
spec:
  selector:
    matchLabels: {app: hone-runner}
  template:
    metadata:
      labels: {app: hone-runner}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      nodeSelector: {hone/runner: cpu}
      tolerations:
        - {key: hone/runner, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: hone-builder}
      containers:
        - name: runner
          image: hone
          command: [hone-runner, --device=cpu, --name=$(NODE)]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          envFrom:
            - configMapRef: {name: hone-worker}
          resources:
            requests: {memory: 2Gi}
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
