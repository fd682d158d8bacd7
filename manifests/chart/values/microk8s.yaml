# /var/lib/kubelet is a link to this folder only if nothing else was there first.
paths:
  kubelet: /var/snap/microk8s/common/var/lib/kubelet
