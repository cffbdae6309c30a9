nameOverride: ""
fullnameOverride: ""
clusterDomain: cluster.local
# Added to every object.
commonLabels: {}

# The image that the Dockerfile builds. None is published, so push your own.
image:
  repository: millrace
  # Empty means the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# millrace.yaml, as docs/settings.md describes it. The chart adds storages.default and lakes.main.catalog.
# It goes in a ConfigMap, so write a password as ${NAME}, and give NAME in env or envFrom.
settings: {}

# Variables of the dispatchers and all workers. A value is text, or a valueFrom:
#   UV_INDEX_URL: https://pypi.example.com/simple
#   SLACK_URL: {valueFrom: {secretKeyRef: {name: slack, key: url}}}
env: {}
envFrom: []

# debug, info, warn or error
logLevel: info

# A Secret to use in place of the generated one. It needs the keys token and secret-keys, and one
# for each bundled server that is enabled: nats-password, postgres-password and minio-password.
# Those passwords must be letters and digits.
existingSecret: ""

# The Job that makes the Secret where Helm only renders, as for Argo CD. It runs where the dispatchers do,
# and takes the keys of workerDefaults from nodeSelector to merge.
secretJob: {}

dispatcher:
  # One leads, and all serve the API.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  service:
    type: ClusterIP
    port: 8080
    annotations: {}
  tls:
    # A Secret with tls.crt and tls.key turns on TLS for the API and for mail. A renewal needs no restart.
    existingSecret: ""
  # Receive mail for email triggers, on this port of the Service.
  mail:
    enabled: false
    port: 25
  # Start from the last checkpoint although NATS has lost the log. Turn it off again afterwards.
  acceptEmptyLog: false
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1
  terminationGracePeriodSeconds: 60
  # The rest are as in workerDefaults.
  serviceAccount: {create: true, name: "", annotations: {}}
  env: {}
  envFrom: []
  scratch: {}
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  merge: {pod: {}, container: {}}

# Each group is a Deployment, and may set any key of workerDefaults. `default: null` removes this one.
workerGroups:
  default:
    tags: [default]

workerDefaults:
  # Empty means the group's name.
  tags: []
  # Ignored under autoscaling.
  replicas: 1
  # Jobs that one worker runs at once. They share its memory limit equally.
  slots: 4
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  # Needs KEDA. It asks for one worker for each `slots` jobs that are queued or running.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    # Seconds between looks at the queue while there is no worker.
    pollingInterval: 10
    # Seconds with no job before the last worker goes.
    cooldownPeriod: 300
    # The HorizontalPodAutoscaler's behavior.
    behavior: {}
  # How long a stopping worker may take to finish its jobs. What is cut short runs again elsewhere.
  terminationGracePeriodSeconds: 3600
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1
  serviceAccount:
    # If false, the name is that of an account that exists.
    create: true
    name: ""
    annotations: {}
  # Added to the top-level env and envFrom.
  env: {}
  envFrom: []
  # The source of the volume for spill files and installed packages. Empty means an emptyDir.
  scratch: {}
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty means that pods prefer separate nodes.
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Merged last into the pod's spec and into its container, for whatever has no value of its own.
  merge: {pod: {}, container: {}}

# The three bundled servers also take the keys from nodeSelector to merge.
nats:
  enabled: true
  # 1, or at least 3 for a cluster. A release cannot change from one to the other.
  replicas: 1
  image: {repository: nats, tag: 2.15.3-alpine}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  persistence: {size: 10Gi, storageClass: ""}

# For trials: one server, with no backup.
postgres:
  enabled: true
  image: {repository: postgres, tag: 17-bookworm}
  maxConnections: 200
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  persistence: {size: 10Gi, storageClass: ""}

# For trials: one S3 server, with no backup. It is the Versity S3 Gateway, which imports what MinIO left on the volume.
minio:
  enabled: true
  gatewayImage: {repository: ghcr.io/versity/versitygw, tag: v1.8.0}
  # versitygw or minio. Empty means versitygw, unless image or merge is set up for MinIO.
  server: ""
  # An image of MinIO, for a release that stays on it.
  image: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  persistence: {size: 20Gi, storageClass: ""}

# Each of these replaces a bundled server, which must then be disabled.
external:
  nats:
    # One URL, or several with commas.
    url: ""
    # none, password, token, creds or nkey
    auth: none
    existingSecret: ""
    # The keys in that Secret. Only those that auth needs are read.
    keys: {user: user, password: password, token: token, creds: nats.creds, nkey: seed.nk}
    tls:
      # A Secret whose ca.crt vouches for the servers.
      existingSecret: ""
      # Present that Secret's tls.crt and tls.key too.
      clientCertificate: false
  postgres:
    # A Secret with the postgres:// URL of the lake's catalog, which also keeps the history of runs.
    existingSecret: ""
    keys: {url: url}
  # For Azure or Google Cloud Storage, leave this empty and write settings.storages.default.
  s3:
    bucket: ""
    prefix: ""
    region: ""
    # Empty means Amazon's.
    endpoint: ""
    # Empty means the usual AWS credentials, such as the role of a service account.
    existingSecret: ""
    keys: {accessKey: access-key, secretKey: secret-key}

# Leads to the API and the pages, and not to the metrics.
ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []
  tlsSecretName: ""

# Limits who may connect to the pods. They may still connect to anything.
networkPolicy:
  enabled: false
  # The peers that may reach the API and mail, besides this release. Empty means any.
  apiFrom: []
  # The peers that may read metrics and demand, which need no token. Prometheus and KEDA must be among them.
  metricsFrom:
    - namespaceSelector:
        matchExpressions:
          - {key: kubernetes.io/metadata.name, operator: In, values: [keda, monitoring]}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts in files/alerts.yaml to leave out.
  without: []

# A ConfigMap that Grafana's sidecar finds by its labels.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Further objects to install with the release.
extraResources: []
