"""A node in a VM, on real SR-IOV and RDMA drivers. See docs/vm-lab.md."""
