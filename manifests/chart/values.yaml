# docs/install.md explains these.

image:
  repository: localhost/nicdra # what `make image` builds
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The fields of a NodeConfig. A change reaches the running daemons without a restart.
nodeConfig: {}

# Each entry makes the class <key>.<driverName>; null removes one. It selects on `type`, `rdma` and
# `group`, and may carry `config` (the fields of a NicConfig) and `extendedResourceName`. With
# `namespaces`, only those may use it. A class with no `group` leaves the reserved groups out.
classes:
  vf: {type: vf}
  rdma: {rdma: true}
  rdma-vf: {type: vf, rdma: true}

driverName: nic.dra
logLevel: info
logFormat: text

# /metrics, /healthz and /readyz, on the node's address.
httpPort: 9177
# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {} # those that your Prometheus selects PodMonitors by
  interval: "" # default: Prometheus' own

# Folders on the node. The daemon sees each at the same path. values/ has those of some distributions.
paths:
  kubelet: /var/lib/kubelet
  cdi: /var/run/cdi
  devinfo: /var/run/k8s.cni.cncf.io/devinfo
  sysfs: /sys
  dev: /dev
  hook: "" # default: below the kubelet's; set it if that is mounted noexec

# The daemon has three capabilities. Only the attribute `odp` takes a privileged container.
privileged: false
# Where the switches' names come from. These add capabilities only while a group has `lldp` or `expect.switch`.
lldp:
  lldpd: true # ask the node's lldpd, if it has one: SYS_CHROOT and DAC_OVERRIDE
  listen: true # otherwise listen for the frames: NET_RAW
# Lets the pods use the security context constraints that they need. See values/openshift.yaml.
openshift: false
# Confines each daemon to its own node's slices, addresses and claims.
admissionPolicy: true
# Makes `helm uninstall` fail while pods hold devices.
uninstallGuard: true
# The first step of uninstalling: in place of the daemons, pods put the PFs back and remove nicdra's files.
# With `force` they leave a PF that is in use as it is.
purge: false

update:
  overlap: true # on 1.33 and later, start a node's new daemon before the old one stops
  nodes: 1 # how many at a time, or a percentage
  minReadySeconds: 15

resources:
  requests: {cpu: 10m, memory: 32Mi}
priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity: {}
podLabels: {}
podAnnotations: {}
env: {} # further variables, such as KUBERNETES_SERVICE_HOST on a cluster with no service proxy
