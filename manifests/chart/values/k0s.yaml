# This is <data-dir>/kubelet, unless k0s was given --kubelet-root-dir.
paths:
  kubelet: /var/lib/k0s/kubelet
