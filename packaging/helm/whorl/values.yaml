image:
  # Where you pushed the image of packaging/Containerfile.
  repository: whorl
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

seamlessUpgrades:
  # Start the new pod beside the old one, and hand over with no gap.
  enabled: false

# Each key set here wins over the default, which is a RollingUpdate with
#   maxSurge: 0, maxUnavailable: 1   without seamlessUpgrades
#   maxSurge: 1, maxUnavailable: 0   with it
updateStrategy: {}

# Publish facts as Node labels. With this, nfd and all of conditions off, the pod
# gets no token and no rights.
labels:
  enabled: true
  domain: whorl.node
  # Globs over facts. An empty include is whorl's default.
  include: []
  exclude: []

# The rights that the condition blocks in config need. The chart cannot read
# config, so turn on what those blocks do.
conditions:
  # Show conditions on the Node, and post their events.
  enabled: false
  # Taint the Node, within max_cordoned.
  cordon: false
  # The same, and evict the Node's pods. whorl can then read every pod's spec.
  evict: false
  # Keys beside <labels.domain>/unhealthy: each condition's taint, and startup_taint.
  taintKeys: []

kernelLog:
  # Read the host's kernel log, for Xids and kernel_log checks. This makes the
  # container privileged, since it opens /dev/kmsg.
  enabled: false

nfd:
  # Stand in for Node Feature Discovery: its labels, feature files and the cluster's
  # NodeFeatureRules. The pod may then change most of its Node's labels, annotations,
  # taints and extended resources, and tolerates every taint.
  enabled: false
  # Install the NodeFeatureRule CRD, if the cluster has none. The chart never changes or deletes it.
  installCRD: false
  # NFD's worker config, as worker.config in NFD's chart has it, or as the file's text.
  workerConfig: null
  # Where the host has its kernel's config and modules. Missing ones are created.
  kernelDirs: [/boot, /lib/modules]

metrics:
  # Serve the read-only API, with /metrics, on this port of every node, and list
  # the agents in a headless Service.
  enabled: false
  port: 4650
  # Required with enabled: a Secret of yours, whose key "token" a scraper must send.
  tokenSecret: ""
  # Globs over facts, to give as labels and as values.
  facts: []
  numbers: []
  # These two need the Prometheus Operator, and the labels by which it selects them.
  serviceMonitor:
    enabled: false
    labels: {}
    # More fields of the endpoint, such as interval, scheme and tlsConfig.
    endpoint: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap with the label grafana_dashboard: "1", for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {}

# More of whorl's config, as HCL. It wins over the chart's, except for
# state_dir and run_dir.
config: ""

# The host's directories, as the container runtime has them.
cni:
  configDirs: [/etc/cni/net.d]
  binDirs: [/opt/cni/bin]

dra:
  # Mount the kubelet's plugin directories, to check DRA drivers.
  enabled: true
  kubeletDir: /var/lib/kubelet

nvidia:
  # Ask the host's driver through NVML. This makes the container privileged,
  # since NVML opens /dev/nvidia*. Off, GPU facts come from /sys and /proc.
  enabled: false
  # The host's own driver, and the GPU Operator's.
  driverDirs: [/usr, /run/nvidia]

# Host directories, which the old and the new pod share.
stateDir: /var/lib/whorl
runDir: /run/whorl

serviceAccount:
  create: true
  # Default: the DaemonSet's name.
  name: ""

rbac:
  create: true
  # RBAC can only grant a right on every Node and pod. Policies narrow it to what
  # is whorl's own on the pod's Node. They need Kubernetes 1.30.
  admissionPolicy: true
  # After changing labels.domain, list the old one so that its labels and taint can go.
  formerLabelDomains: []
  # Labels outside labels.domain that the policy lets whorl set, each by its whole key.
  extraLabelKeys: []

# Root, because CNI files and DRA sockets are often root's alone.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# Every node, even one that is not ready for lack of a network. whorl's own taints
# are added to any list that you give.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

resources:
  requests:
    cpu: 10m
    memory: 48Mi

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
