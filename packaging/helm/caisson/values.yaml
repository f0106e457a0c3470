# These have no default: image.repository and image.tag, a database, storage.url, and api.tlsSecret or insecureHTTP.

# What "make image" or "make dist" builds, in a registry of yours.
image:
  repository: ""
  tag: ""
  digest: ""            # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []       # names of Secrets

# PostgreSQL. Only fronts get it.
database:
  existingSecret: ""    # a Secret that has the URL
  key: url              # under this key
  url: ""               # or the URL itself: postgres://USER:PASSWORD@HOST/DATABASE

# S3-compatible storage. Only fronts get its credentials, or a role through front.serviceAccountAnnotations.
# Workers use links that fronts sign, so at a private address it must be in networkPolicy.storageEgress.
storage:
  url: ""               # s3://BUCKET/PREFIX?endpoint=https://HOST&region=REGION
  existingSecret: ""    # a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  accessKeyId: ""       # or the two themselves
  secretAccessKey: ""

# Without existing Secrets, the first installation makes the keys and the certificates below, and upgrades and
# uninstallation keep them. That needs Helm to see the cluster: with "helm template" or Argo CD, name existing ones.
keys:
  existingSecret: ""    # root (32 or more random characters), admin and agent (e2b_ and 40 hex digits)

# Mutual TLS between the roles. Each Secret has ca.crt, tls.crt and tls.key, as cert-manager writes them, with
# both the server's and the client's key usage. The CA should sign nothing else.
clusterTLS:
  frontSecret: ""       # for the DNS name front.caisson.internal
  workerSecret: ""      # for worker.caisson.internal
  days: 3650            # how long the chart's own are valid

api:
  tlsSecret: ""         # a kubernetes.io/tls Secret; a renewal needs no restart
  service:
    type: ClusterIP
    port: 7766
    clusterIP: ""
    annotations: {}

# Serves without TLS what has no tlsSecret. This is for an ingress or a mesh that adds it.
insecureHTTP: false

# Servers inside sandboxes, at PORT-ID.domain.
ports:
  domain: ""
  requireToken: false
  tlsSecret: ""         # for *.domain; needs the Service below
  service:
    enabled: false      # a listener and a Service of their own, in place of the API's
    type: ClusterIP
    port: 443
    clusterIP: ""
    annotations: {}

# The text of the policy file, as from --set-file policy=FILE. A change restarts nothing.
policy: |
  version: 1
# Or a ConfigMap with the key policy.yaml. Its other keys are files beside that one.
existingPolicyConfigMap: ""

# Named volumes need a file system that all workers share.
volumes:
  existingClaim: ""     # a ReadWriteMany claim
  create: false         # or have the chart make one, which uninstallation keeps
  storageClass: ""
  size: 100Gi

# The pod tier, which runs each sandbox in a pod of its own. The policy's tiers.pod.runtime_class picks the class.
podTier:
  runtimeClasses: []    # those that the policy may name; with none, nothing of the tier is installed
  namespace: ""         # which the chart makes; the default is NAMESPACE-RELEASE-pods
  pullSecrets: []       # names of Secrets in that namespace
  quota: {}             # a ResourceQuota's limits, as in {pods: 500, requests.memory: 1Ti}

front:
  replicas: 2
  lingerSeconds: 5      # how long it still takes calls after SIGTERM, while load balancers forget it
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    cpuPercent: 60
  maxUnavailable: 1     # of the disruption budget
  serviceAccountAnnotations: {}
  scratch: {}           # a volume's source, of which each pod gets its own; the default is an emptyDir
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []   # the default prefers other nodes and zones

# Workers are privileged, so give them nodes of their own.
worker:
  replicas: 2           # without autoscaling
  pool: 4               # ready sandboxes of each shape
  maxSandboxes: 0       # 0: one for each 64 MiB of the memory limit
  queueTimeoutSeconds: 20
  drainSeconds: 120     # how long open calls, and sandboxes that cannot be saved, may delay a drain
  saveSeconds: 480      # how much longer a worker may take to save its sandboxes, before it is killed
  # These count the sandboxes too.
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 8Gi}
  # Shares of the requests; 0 leaves one out. At 50%, one of two workers has room for the other's sandboxes.
  autoscaling:
    enabled: true
    minReplicas: 2
    maxReplicas: 20
    cpuPercent: 60
    memoryPercent: 50
    sandboxesPerWorker: 0     # a target for caisson_sandboxes_running; needs an adapter for custom metrics, and networkPolicy.metricsFrom
    scaleDownSeconds: 600     # the load must stay low this long for each worker that is removed
  maxSurge: 25%         # of a rollout
  maxUnavailable: 1     # of the disruption budget
  # Templates and sandboxes' files are here. A fast local disk is best. No two pods may share it, so
  # take an emptyDir or an ephemeral volume, and no hostPath.
  scratch: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

# The roles reach each other and DNS. All else is denied, but for what is here.
networkPolicy:
  enabled: true
  apiFrom: []           # peers that may call the API and sandboxes' ports; none means all
  metricsFrom: []       # peers that may read workers' metrics; none means none
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  # Rules that let both roles reach the storage.
  storageEgress: []
  # Rules for the database, Kubernetes' API, and the policy's sinks, webhooks and identity provider.
  frontEgress: [{}]
  # Sandboxes' connections leave from workers, which may reach public addresses.
  workerInternet: true
  workerExcept: []      # public ranges to leave out: the database's and the API server's, if they have such
  workerEgress: []      # rules for private hosts: mirrors, registries, a proxy, and those of the policy's "private: true"
