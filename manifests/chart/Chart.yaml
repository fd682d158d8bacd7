apiVersion: v2
name: nicdra
description: Gives pods SR-IOV and RDMA NICs through Dynamic Resource Allocation
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [dra, rdma, sr-iov]
