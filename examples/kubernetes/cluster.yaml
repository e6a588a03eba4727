# One ps and two workers, and a Job that trains on them:
#
#     kubectl apply -f cluster.yaml
#     kubectl exec worker-0 -- flowctl --host worker-0.flowd:2222 status
#
# First replace the two image names: one image needs flowd's Debian package, the other TensorFlow and your program.
# This has not been run on a real Kubernetes, only checked against its schemas. gRPC probes need version 1.27.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flowd
data:
  cluster.json: |
    {"cluster": {"ps": ["ps-0.flowd:2222"], "worker": ["worker-0.flowd:2222", "worker-1.flowd:2222"]}}
  # A task listens on the address of its own name, which is its pod's, and admits only the cluster's pods and these.
  # The kubelet needs no entry, since health checks are open to all.
  flowd.conf: |
    allow = chief.flowd
    data-dir = /data
    state-dir = /state/flowd
---
# Gives each pod its name, POD.flowd.
apiVersion: v1
kind: Service
metadata:
  name: flowd
spec:
  clusterIP: None
  # A task looks up its own name before it listens, and so before it is ready.
  publishNotReadyAddresses: true
  selector: {app: flowd}
  ports: [{name: grpc, port: 2222}]
---
# Checkpoints, which the ps writes and the chief reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flowd-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: List
items:
  # A StatefulSet names its pods JOB-INDEX, as --instance needs.
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata:
      name: ps
    spec:
      replicas: 1
      serviceName: flowd
      updateStrategy: {type: OnDelete} # A ps holds live weights, so no change restarts it by itself.
      selector:
        matchLabels: {app: flowd, job: ps}
      template:
        metadata:
          labels: {app: flowd, job: ps}
        spec: &task
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
          containers:
            - name: flowd
              image: registry.example/flowd
              command: [flowd, --instance=$(POD)]
              env:
                - name: POD
                  valueFrom:
                    fieldRef: {fieldPath: metadata.name}
              # flowd takes its thread count and its memory budget from these.
              resources:
                limits: {cpu: "4", memory: 8Gi}
              startupProbe: {grpc: {port: 2222}, periodSeconds: 2, failureThreshold: 60}
              readinessProbe: {grpc: {port: 2222}, timeoutSeconds: 5}
              livenessProbe: {grpc: {port: 2222}, timeoutSeconds: 5, failureThreshold: 6}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
              volumeMounts:
                - {name: config, mountPath: /etc/flowd}
                - {name: data, mountPath: /data}
                - {name: state, mountPath: /state}
          volumes:
            - {name: config, configMap: {name: flowd}}
            - {name: data, persistentVolumeClaim: {claimName: flowd-data}}
            - {name: state, emptyDir: {}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata:
      name: worker
    spec:
      replicas: 2
      serviceName: flowd
      podManagementPolicy: Parallel
      selector:
        matchLabels: {app: flowd, job: worker}
      template:
        metadata:
          labels: {app: flowd, job: worker}
        spec: *task
---
apiVersion: batch/v1
kind: Job
metadata:
  name: chief
spec:
  template:
    metadata:
      labels: {app: flowd}
    spec:
      # These make it chief.flowd. It is refused until DNS has that name, and then Kubernetes starts it again.
      hostname: chief
      subdomain: flowd
      restartPolicy: OnFailure
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: chief
          image: registry.example/train
          command: [python, train.py, "grpc://worker-0.flowd:2222"]
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: flowd-data}}
