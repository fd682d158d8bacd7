# Two pods, each with all eight GPUs of a node and the rail beside each GPU. See docs/ai-cluster.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: whole-node
spec:
  spec:
    devices:
      requests:
        - name: gpu0
          exactly: {deviceClassName: gpu.example.com}
        - name: rail0
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail0"'}}]
        - name: gpu1
          exactly: {deviceClassName: gpu.example.com}
        - name: rail1
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail1"'}}]
        - name: gpu2
          exactly: {deviceClassName: gpu.example.com}
        - name: rail2
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail2"'}}]
        - name: gpu3
          exactly: {deviceClassName: gpu.example.com}
        - name: rail3
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail3"'}}]
        - name: gpu4
          exactly: {deviceClassName: gpu.example.com}
        - name: rail4
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail4"'}}]
        - name: gpu5
          exactly: {deviceClassName: gpu.example.com}
        - name: rail5
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail5"'}}]
        - name: gpu6
          exactly: {deviceClassName: gpu.example.com}
        - name: rail6
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail6"'}}]
        - name: gpu7
          exactly: {deviceClassName: gpu.example.com}
        - name: rail7
          exactly:
            deviceClassName: rail.nic.dra
            selectors: [{cel: {expression: 'device.attributes["nic.dra"].group == "rail7"'}}]
      constraints:
        - {requests: [gpu0, rail0], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu1, rail1], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu2, rail2], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu3, rail3], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu4, rail4], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu5, rail5], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu6, rail6], matchAttribute: resource.kubernetes.io/pcieRoot}
        - {requests: [gpu7, rail7], matchAttribute: resource.kubernetes.io/pcieRoot}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      resourceClaims:
        - name: net
          resourceClaimTemplateName: whole-node
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "trap exit TERM; sleep inf & wait"]
          resources:
            claims:
              - name: net
