# The chart's values for docs/telco.md. Each of the PFs ens1f0 and ens2f0 has four VFs.
nodeConfig:
  groups:
    # A bond takes one VF from each of these two.
    - name: port-a
      select: {pfNames: ["ens1f0#0-1"]}
      namespaces: [telco]
      reserved: true
      allow: &function
        vlans: "100,200"
        pools: [signalling-v4, signalling-v6, media-v4, media-v6]
        addresses: false
    - name: port-b
      select: {pfNames: ["ens2f0#0-1"]}
      namespaces: [telco]
      reserved: true
      allow: *function
    - name: dpdk
      select: {pfNames: ["ens1f0#2"]}
      namespaces: [telco]
      reserved: true
      defaults:
        attach: vfio
        interface: {pool: user-plane}
        vf: {vlan: 300}
        rdma: {memlock: unlimited}  # vfio locks the memory that it maps.
    # The remaining VFs are for everyone, on a VLAN of their own.
    - name: everyone
      select: {pfNames: [ens1f0, ens2f0], types: [vf]}
      allow: {pools: [office], addresses: false}
      defaults:
        interface: {name: net1, pool: office}
        vf: {vlan: 900, spoofCheck: true}
  addressPools:
    - name: signalling-v4
      subnet: 192.0.2.0/24
      range: 192.0.2.10-192.0.2.99
      gateway: 192.0.2.1
      namespaces: [telco]
    - name: signalling-v6
      subnet: 2001:db8:100::/64
      range: 2001:db8:100::10-2001:db8:100::99
      gateway: 2001:db8:100::1
      namespaces: [telco]
    - name: media-v4
      subnet: 198.51.100.0/24
      range: 198.51.100.10-198.51.100.99
      gateway: 198.51.100.1
      namespaces: [telco]
    - name: media-v6
      subnet: 2001:db8:200::/64
      range: 2001:db8:200::10-2001:db8:200::99
      gateway: 2001:db8:200::1
      namespaces: [telco]
    - name: user-plane
      subnet: 10.30.0.0/24
      gateway: 10.30.0.1
      namespaces: [telco]
    - name: office
      subnet: 10.90.0.0/24
      gateway: 10.90.0.1
# Each is open only to the namespaces of its reserved group.
classes:
  port-a: {group: port-a}
  port-b: {group: port-b}
  dpdk: {group: dpdk}
