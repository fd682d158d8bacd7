# Two pods, each with a bond of two VFs and two dual-stack VLANs on it. See docs/telco.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: bonded
spec:
  spec:
    devices:
      requests:
        - name: a
          exactly: {deviceClassName: port-a.nic.dra}
        - name: b
          exactly: {deviceClassName: port-b.nic.dra}
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface:
                name: port0  # The second VF becomes port1.
                bond: {name: bond0, mode: active-backup, miimon: 100}
                byOrdinal: true
                vlans:
                  - id: 100
                    name: signalling
                    pool: [signalling-v4, signalling-v6]
                    routes:
                      - {destination: 203.0.113.0/24, gateway: pool}
                      - {destination: "2001:db8:ffff::/48", gateway: pool}
                  - id: 200
                    name: media
                    pool: [media-v4, media-v6]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: function
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: function}
  template:
    metadata:
      labels: {app: function}
    spec:
      resourceClaims:
        - name: net
          resourceClaimTemplateName: bonded
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "trap exit TERM; sleep inf & wait"]
          resources:
            claims:
              - name: net
