# The daemon's SELinux type, spc_t, is the same on every cluster.
openshift: true
paths:
  kubelet: /var/lib/kubelet
  cdi: /var/run/cdi # OpenShift leaves CRI-O's cdi_spec_dirs at their default.
