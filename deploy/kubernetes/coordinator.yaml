# Each coordinator has a name, hone-N.hone, and workers find the one that leads.
apiVersion: v1
kind: Service
metadata:
  name: hone
spec:
  clusterIP: None
  selector: {app: hone-coordinator}
  ports:
    - {name: grpc, port: 7070}
    - {name: http, port: 7071}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hone
spec:
  serviceName: hone
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: hone-coordinator}
  template:
    metadata:
      labels: {app: hone-coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: hone/runner, operator: DoesNotExist}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hone-coordinator}
      containers:
        - name: coordinator
          image: hone
          command:
            [hone-coordinator, --listen=0.0.0.0:7070, --http=0.0.0.0:7071, --credentials=/keys]
          env:
            - {name: PGSSLROOTCERT, value: /database/ca.crt}
          envFrom:
            - secretRef: {name: hone-database}
          # Not /readyz: a standby that was never ready would stop a rolling update.
          readinessProbe: &serves
            httpGet: {path: /healthz, port: 7071, scheme: HTTPS}
          livenessProbe: *serves
          startupProbe:
            <<: *serves
            periodSeconds: 2
            failureThreshold: 300 # A migration comes first.
          resources:
            requests: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: database-ca, mountPath: /database, readOnly: true}
      volumes:
        - name: database-ca
          configMap: {name: hone-database-ca, optional: true}
        - name: keys
          secret:
            secretName: hone-keys
            defaultMode: 0440
            items:
              - {key: server.crt, path: server.crt}
              - {key: server.key, path: server.key}
              - {key: tokens, path: tokens}
