# /var/lib/kubelet is a link to this folder only if nothing else was there first.
paths:
  kubelet: /var/snap/microk8s/common/var/lib/kubelet
# With a pod's UID in its name, the socket's path would be too long for the kubelet to dial. Naming the
# link instead does not help, since the kubelet uses its own path.
update:
  overlap: false
