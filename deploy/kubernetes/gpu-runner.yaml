# A runner for one GPU of each node with the label hone/runner=cuda. It times on all the GPUs that it
# is given, so raise the limit if the nodes have more. The nodes need NVIDIA's device plugin.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hone-gpu-runner
spec:
  selector:
    matchLabels: {app: hone-gpu-runner}
  template:
    metadata:
      labels: {app: hone-gpu-runner}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      nodeSelector: {hone/runner: cuda}
      tolerations:
        - {key: hone/runner, operator: Exists, effect: NoSchedule}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: hone-builder}
      containers:
        - name: runner
          image: hone
          command: [hone-runner, --device=cuda, --name=$(NODE)]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          envFrom:
            - configMapRef: {name: hone-worker}
          resources:
            requests: {memory: 2Gi}
            limits: {nvidia.com/gpu: 1}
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
