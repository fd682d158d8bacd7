# Made from manifests/chart by packaging/plain-yaml. Change the chart, then run `make manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: nicdra
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nicdra"
  namespace: "nicdra"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "nicdra"
  namespace: "nicdra"
data:
  config.yaml: |
    apiVersion: nic.dra/v1
    kind: NodeConfig
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nicdra"
rules:
  # Publish the node's devices, and repair the slices when they change.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  # Read a claim's allocation at prepare.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Report interface names and addresses. Kubernetes 1.36 and later need both rules.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: ["nic.dra"]
    verbs: ["associated-node:patch", "associated-node:update"]
  # The Node owns the slices, and its labels select parts of the node config.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Tell of a failed attach and of changes of health, on the pod and on the Node, and count the repeats.
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  # Reserve addresses from a pool, and reserve them again if that is undone while they are in use.
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch, create, update, delete]
  # A claim's Namespace owns its addresses along with the Node, so that they outlast a Node that is deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
# What `nicdra status` and `nicdra why` read. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nicdra-reader"
rules:
  - apiGroups: [resource.k8s.io]
    # resourceclasses are Kubernetes 1.30's.
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules, resourceclasses]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "nicdra"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "nicdra"
subjects:
  - kind: ServiceAccount
    name: "nicdra"
    namespace: "nicdra"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "nicdra"
  namespace: "nicdra"
  labels:
    app.kubernetes.io/name: nicdra
    app.kubernetes.io/instance: "nicdra"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nicdra
      app.kubernetes.io/instance: "nicdra"
  # While two daemons share the HTTP port, either may answer a probe. This spans several probes.
  minReadySeconds: 15
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nicdra
        app.kubernetes.io/name: nicdra
    spec:
      serviceAccountName: "nicdra"
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      hostPID: true # to see whether a process is still in a pod's network namespace
      terminationGracePeriodSeconds: 60 # a prepare that is under way gets its 45
      containers:
        - name: nicdra
          image: "localhost/nicdra:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          # Variables and not flags, so that `kubectl exec ... -- nicdra claims` has the same settings.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: NICDRA_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            # No `ports` entry goes with this: it would become a hostPort, and keep a second pod off the node.
            - {name: NICDRA_HTTP_ADDRESS, value: "[$(NODE_ADDRESS)]:9177"}
            - {name: NICDRA_CONFIG, value: /etc/nicdra/config.yaml}
            - {name: NICDRA_DRIVER_NAME, value: "nic.dra"}
            - {name: NICDRA_LOG_LEVEL, value: info}
            - {name: NICDRA_LOG_FORMAT, value: text}
            - {name: NICDRA_KUBELET_DIR, value: "/var/lib/kubelet"}
            - {name: NICDRA_CDI_DIR, value: "/var/run/cdi"}
            - {name: NICDRA_DEVINFO_DIR, value: "/var/run/k8s.cni.cncf.io/devinfo"}
            - {name: NICDRA_SYSFS_ROOT, value: "/sys"}
            - {name: NICDRA_DEV_ROOT, value: "/dev"}
          startupProbe:
            httpGet: {path: /healthz, port: 9177}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150 # creating VFs can take minutes
          livenessProbe:
            httpGet: {path: /healthz, port: 9177}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 9177}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 1
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # change links and VFs
                - SYS_ADMIN # enter and unpin pods' network namespaces; mount a private sysfs and procfs
                - SYS_PTRACE # read /proc/PID/ns
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' own profiles forbid writes to /sys and a look at other processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          terminationMessagePath: /termination-log # not in the node's /dev
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nicdra, readOnly: true}
            # The hook pins namespaces here. Removing a pin's file unmounts it on the node too, so mounts
            # need only travel inwards, which takes no privileged container.
            - {name: plugin, mountPath: "/var/lib/kubelet/plugins/nic.dra", mountPropagation: HostToContainer}
            - {name: registry, mountPath: "/var/lib/kubelet/plugins_registry"}
            - {name: pod-resources, mountPath: "/var/lib/kubelet/pod-resources", readOnly: true}
            - {name: cdi, mountPath: "/var/run/cdi"}
            - {name: devinfo, mountPath: "/var/run/k8s.cni.cncf.io/devinfo"}
            - {name: sysfs, mountPath: "/sys"}
            - {name: dev, mountPath: "/dev", readOnly: true}
      volumes:
        - {name: config, configMap: {name: "nicdra"}}
        - {name: plugin, hostPath: {path: "/var/lib/kubelet/plugins/nic.dra", type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
        - {name: cdi, hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}}
        - {name: devinfo, hostPath: {path: "/var/run/k8s.cni.cncf.io/devinfo", type: DirectoryOrCreate}}
        - {name: sysfs, hostPath: {path: "/sys", type: Directory}}
        - {name: dev, hostPath: {path: "/dev", type: Directory}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rdma.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].rdma &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rdma-vf.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].type == "vf" &&
          device.attributes["nic.dra"].rdma &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vf.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].type == "vf" &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
---
# RBAC cannot tell one node's daemon from another's. The token of its pod can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nicdra"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices, resourceclaims/status]
      - apiGroups: [networking.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [ipaddresses]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [events]
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == "system:serviceaccount:nicdra:nicdra"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: objects
      expression: "[object, oldObject].filter(each, each != null)"
  validations:
    - expression: variables.node != ""
      message: nicdra needs a token that is bound to a pod on a node
      reason: Forbidden
    - expression: >-
        request.resource.resource != "resourceslices" || variables.objects.all(slice,
        slice.?spec.?driver.orValue("") == "nic.dra" &&
        slice.?spec.?nodeName.orValue("") == variables.node &&
        slice.spec.pool.name == variables.node)
      messageExpression: '"nicdra on " + variables.node + " may write only its own slices"'
      reason: Forbidden
    # A name that is too long for a label is cut to 47 bytes and given a hash; the owner's name is always whole.
    # The garbage collector takes a deleted Node off the owners, and any node may then give the address back,
    # or the piece of a pool.
    - expression: >-
        request.resource.resource != "ipaddresses" || variables.objects.all(address,
        address.metadata.?labels[?"ipaddress.kubernetes.io/managed-by"].orValue("") == "nic.dra" &&
        (address.spec.parentRef.resource == "resourceclaims" ||
        address.spec.parentRef.resource == "nodes" && (address.spec.parentRef.name == variables.node ||
        request.operation == "DELETE" && "nic.dra/piece" in address.metadata.?annotations.orValue({}))) &&
        address.metadata.?ownerReferences.orValue([]).all(owner,
        owner.kind == "Namespace" || owner.kind == "Node" && owner.name == variables.node) &&
        (request.operation == "DELETE" || (size(variables.node) > 63
        ? address.metadata.?labels[?"nic.dra/node"].orValue("").startsWith(variables.node.substring(0, 47))
        : address.metadata.?labels[?"nic.dra/node"].orValue("") == variables.node)))
      messageExpression: '"nicdra on " + variables.node + " may write only its own addresses"'
      reason: Forbidden
    - expression: >-
        request.resource.resource != "resourceclaims" ||
        object.status.?allocation == oldObject.status.?allocation &&
        object.status.?reservedFor == oldObject.status.?reservedFor &&
        variables.objects.all(claim, claim.status.?devices.orValue([]).all(entry,
        entry.driver == "nic.dra" && entry.pool == variables.node ||
        variables.objects.all(other, entry in other.status.?devices.orValue([]))))
      messageExpression: '"nicdra on " + variables.node + " may write only the status of its own devices"'
      reason: Forbidden
    - expression: >-
        request.resource.resource != "events" || variables.objects.all(event,
        event.?source.?component.orValue("") == "nic.dra" &&
        event.?source.?host.orValue("") == variables.node &&
        event.?reportingComponent.orValue("") == "nic.dra" &&
        event.?reportingInstance.orValue("") == variables.node &&
        (event.?involvedObject.?kind.orValue("") == "Pod" ||
        event.?involvedObject.?kind.orValue("") == "Node" &&
        event.involvedObject.?name.orValue("") == variables.node &&
        event.involvedObject.?uid.orValue("") == variables.node &&
        event.?reason.orValue("") in ["DeviceUnhealthy", "DeviceHealthy", "DevicesMissing", "AttachFailed"]) &&
        event.?type.orValue("") == (event.?reason.orValue("") == "DeviceHealthy" ? "Normal" : "Warning"))
      messageExpression: '"nicdra on " + variables.node + " may write only its own Events, about pods and its Node"'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nicdra"
spec:
  policyName: "nicdra"
  validationActions: [Deny]
