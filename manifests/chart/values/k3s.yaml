# k3s keeps the kubelet's usual folder, also with --data-dir.
paths:
  kubelet: /var/lib/kubelet
