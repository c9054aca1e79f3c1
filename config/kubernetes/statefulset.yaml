# docs/deployments.md says how to make the image, the ConfigMap and the Secret that this names.

apiVersion: v1
kind: Service
metadata: {name: etcd, namespace: orders}
spec:
  clusterIP: None
  # Members must find each other before they can be ready.
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports:
    - {name: status, port: 2378}
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: metrics, port: 2381}
---
apiVersion: v1
kind: Service
metadata: {name: etcd-client, namespace: orders}
spec:
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
---
apiVersion: v1
kind: ServiceAccount
# Give it access to the bucket.
metadata: {name: etcd, namespace: orders}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: etcd, namespace: orders}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: etcd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: orders}
spec:
  serviceName: etcd
  # Change STATEFULSET_REPLICAS with it.
  replicas: 3
  # First boot waits for a report from every pod.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      serviceAccountName: etcd
      # The last member to stop uploads its database.
      terminationGracePeriodSeconds: 900
      securityContext:
        runAsNonRoot: true
        runAsUser: 2379
        runAsGroup: 2379
        fsGroup: 2379
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: etcd}
      containers:
        - name: etcd
          image: registry.example/etcd-warden:0.1.0
          command: [etcd-warden, run, --config, /etc/etcd-warden/config.yaml]
          env:
            - {name: STATEFULSET_NAME, value: etcd}
            - {name: STATEFULSET_SERVICE_NAME, value: etcd}
            - {name: STATEFULSET_NAMESPACE, value: orders}
            - {name: STATEFULSET_REPLICAS, value: "3"}
          ports:
            - {name: status, containerPort: 2378}
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          readinessProbe:
            # Under a full quota, clients must still get in to read and to delete.
            httpGet: {path: "/health?exclude=NOSPACE", port: 2381}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not 2381: the supervisor restarts etcd itself, and keeps it stopped during a recovery.
          livenessProbe:
            httpGet: {path: /livez, port: 2378}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: config, mountPath: /etc/etcd-warden/config.yaml, subPath: config.yaml, readOnly: true}
            - {name: tls, mountPath: /etc/etcd-warden/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: etcd}
        - name: tls
          # 0440.
          secret: {secretName: etcd-tls, defaultMode: 288}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
