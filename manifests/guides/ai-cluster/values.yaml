# The chart's values for docs/ai-cluster.md. They are the same for any number of nodes.
nodeConfig:
  publish: groups  # Offer the rails and no other NIC.
  groups:
    - name: rail0
      select: {ifNames: [ens1f0]}
      expect: &rail {devices: 1, minSpeedMbps: 100000, fullPcieWidth: true, maxErrorsPerMinute: 10}
      defaults: {interface: {name: rail0, pool: rail0, mtu: 9000}}
    - name: rail1
      select: {ifNames: [ens2f0]}
      expect: *rail
      defaults: {interface: {name: rail1, pool: rail1, mtu: 9000}}
    - name: rail2
      select: {ifNames: [ens3f0]}
      expect: *rail
      defaults: {interface: {name: rail2, pool: rail2, mtu: 9000}}
    - name: rail3
      select: {ifNames: [ens4f0]}
      expect: *rail
      defaults: {interface: {name: rail3, pool: rail3, mtu: 9000}}
    - name: rail4
      select: {ifNames: [ens5f0]}
      expect: *rail
      defaults: {interface: {name: rail4, pool: rail4, mtu: 9000}}
    - name: rail5
      select: {ifNames: [ens6f0]}
      expect: *rail
      defaults: {interface: {name: rail5, pool: rail5, mtu: 9000}}
    - name: rail6
      select: {ifNames: [ens7f0]}
      expect: *rail
      defaults: {interface: {name: rail6, pool: rail6, mtu: 9000}}
    - name: rail7
      select: {ifNames: [ens8f0]}
      expect: *rail
      defaults: {interface: {name: rail7, pool: rail7, mtu: 9000}}
  # Each node gets a /31 of each rail: the switch has the first address, and the pod the second.
  # A rail's own addresses are reached through that rail, and those of other rails through any.
  addressPools:
    - name: rail0
      subnet: 172.16.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.16.0.0/15, 172.16.0.0/12]
    - name: rail1
      subnet: 172.18.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.18.0.0/15, 172.16.0.0/12]
    - name: rail2
      subnet: 172.20.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.20.0.0/15, 172.16.0.0/12]
    - name: rail3
      subnet: 172.22.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.22.0.0/15, 172.16.0.0/12]
    - name: rail4
      subnet: 172.24.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.24.0.0/15, 172.16.0.0/12]
    - name: rail5
      subnet: 172.26.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.26.0.0/15, 172.16.0.0/12]
    - name: rail6
      subnet: 172.28.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.28.0.0/15, 172.16.0.0/12]
    - name: rail7
      subnet: 172.30.0.0/15
      perNode: {prefix: 31, gatewayIndex: 0}
      routes: [172.30.0.0/15, 172.16.0.0/12]
classes:
  rail:
    rdma: true
    config:
      env: [nccl]
      interface: {verify: true}  # No container starts on a rail that does not work.
