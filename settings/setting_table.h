/* Every setting of a NicConfig, one row each. docs/claims.md has their meanings.
 *
 *   ROW(member, key, storage, type, who, apply, undo)
 *
 *   member    its name in struct nic_settings
 *   key       its name in a NicConfig
 *   storage   what the member is: see settings/settings.h
 *   type      how it is parsed: see plugin/config/schema.h, and nic_schema.c for the named types
 *   who       who may set it, and what a shared NIC refuses or guards: see plugin/config/setting_access.h.
 *             ADMIN_ONLY, unless there is a reason.
 *   apply     the step that acts on it: see nic/setting_steps.h
 *   undo      what unprepare must put back because of it: see enum undo in settings/settings.h
 *
 * Each of those files defines ROW to pick its own columns, so a row that lacks one does not compile. */
#pragma once

// clang-format off

#define GENERAL_SETTINGS(ROW) \
	ROW(attach, "attach", ATTACH, CHOICE("pod", "cni", "vfio", "none"), \
	    WITH_ALLOW("vfio", .only_value = "vfio", .closing_key = "attach", SHARED_REFUSES( \
		{ "vfio", .reason = "vfio needs a device of its own, and this NIC is shared" }, \
		{ "cni", "cni would take a shared NIC from its other users", .fine_as_default = true })), \
	    READ_IN("nic/modes.c"), UNDO_BY_MODE) \
	ROW(keep_vfio, "keepVfio", FLAG, &schema_boolean, \
	    ADMIN_ONLY, READ_IN("plugin/config/nic_config.c"), UNDO_BY_MODE) \
	ROW(vhost_net, "vhostNet", FLAG, &schema_boolean, \
	    WITH_ALLOW("vhostNet"), READ_IN("nic/describe.c"), ENDS_WITH_POD) \
	ROW(numa, "numa", NUMA, CHOICE("warn", "require"), \
	    ANYONE, READ_IN("cdi/numa.c"), ENDS_WITH_POD) \
	ROW(env, "env", JSON, LIST(CHOICE("pcidevice", "nccl", "ucx"), 3), \
	    ANYONE, READ_IN("cdi/variables.c"), ENDS_WITH_POD) \
	ROW(variables, "variables", JSON, &container_schema_variables, \
	    ADMIN_ONLY, READ_IN("cdi/variables.c"), ENDS_WITH_POD) \
	ROW(additional_info, "additionalInfo", JSON, &container_schema_additional_info, \
	    ADMIN_ONLY, READ_IN("cdi/variables.c"), ENDS_WITH_POD)

/* Forwarding on a child link, like LRO off, makes the kernel turn LRO off on the parent. */
#define TURNS_OFF_LRO "turn off LRO on the host's NIC"

/* A size with no room for TCP's headers can crash the kernel, and only recent ones refuse it. */
#define GSO_SIZE_MIN 1024

/* Some qdiscs take memory for the whole length at once. */
#define QUEUE_LENGTH_MAX 100000

/* Their steps run in this order. */
#define INTERFACE_SETTINGS(ROW) \
	ROW(name, "name", TEXT, &link_name_or_pattern, \
	    ANYONE, READ_IN("nic/pod_setup.c"), UNDO_BY_MODE) \
	ROW(child, "child", JSON, OBJECT(child_fields, check_child), \
	    ADMIN_ONLY, ON_POD_LINK(pod_child_mend), UNDO_BY_MODE) \
	ROW(mac, "mac", TEXT, &mac_address, \
	    WITH_ALLOW("mac"), READ_IN("nic/pod_setup.c"), UNDO_BY_MODE) \
	ROW(mtu, "mtu", NUMBER, INTEGER(MTU_MIN, MTU_MAX), \
	    ANYONE, IN_IP_CONFIG(ip_config_set_mtu), UNDO_BY_MODE) \
	ROW(tx_queue_length, "txQueueLength", NUMBER, INTEGER(0, QUEUE_LENGTH_MAX), \
	    ANYONE, ON_POD_LINK(pod_tuning_tx_queue_length), UNDO_BY_MODE) \
	ROW(gso_max_size, "gsoMaxSize", NUMBER, INTEGER(GSO_SIZE_MIN, OFFLOAD_SIZE_MAX), \
	    ANYONE, ON_POD_LINK(pod_tuning_gso), UNDO_BY_MODE) \
	ROW(gro_max_size, "groMaxSize", NUMBER, INTEGER(1, OFFLOAD_SIZE_MAX), \
	    ANYONE, ON_POD_LINK(pod_tuning_gro), UNDO_BY_MODE) \
	ROW(promiscuous, "promiscuous", FLAG, &schema_boolean, \
	    WITH_ALLOW("promiscuous"), ON_POD_LINK(pod_tuning_promiscuous), UNDO_BY_MODE) \
	ROW(all_multicast, "allMulticast", FLAG, &schema_boolean, \
	    WITH_ALLOW("allMulticast"), ON_POD_LINK(pod_tuning_all_multicast), UNDO_BY_MODE) \
	ROW(bond, "bond", JSON, OBJECT(bond_fields, NULL), \
	    ANYONE_BUT(SHARED_REFUSES( \
		{ .reason = "a bond needs devices of its own, and this NIC is shared" })), \
	    READ_IN("nic/pod_bond.c"), UNDO_BY_MODE) \
	ROW(addresses, "addresses", JSON, &link_addresses, \
	    WITH_ALLOW("addresses", ALLOW_SUBNETS, .only_shared = true), \
	    IN_IP_CONFIG(ip_config_add_addresses), ENDS_WITH_POD) \
	ROW(pool, "pool", JSON, &pool_names, \
	    ANYONE_BUT(.allow_key = "pools", .list = ALLOW_NAMES, .shared_final = true, \
		       SHARED_REPLACES("interface.addresses", "interface.dhcp")), \
	    READ_IN("plugin/claims/addresses.c"), ENDS_WITH_POD) \
	ROW(by_ordinal, "byOrdinal", FLAG, &schema_boolean, \
	    ANYONE, READ_IN("plugin/claims/addresses.c"), ENDS_WITH_POD) \
	ROW(dhcp, "dhcp", FLAG, &schema_boolean, \
	    ANYONE_BUT(SHARED_REPLACES("interface.addresses", "interface.pool")), \
	    READ_IN("nic/attach_lease.c"), ENDS_WITH_POD) \
	ROW(slaac, "slaac", FLAG, &schema_boolean, \
	    ANYONE, ON_POD_LINK(pod_lease_set_token), UNDO_BY_MODE) \
	ROW(inherit, "inherit", FLAG, &schema_boolean, \
	    ANYONE_BUT(SHARED_REFUSES( \
		{ .reason = "the host keeps the addresses of a shared NIC; use pool or addresses" })), \
	    IN_IP_CONFIG(ip_config_inherit), UNDO_BY_MODE) \
	ROW(routes, "routes", JSON, &link_routes, \
	    ANYONE, IN_IP_CONFIG(ip_config_add_routes), ENDS_WITH_POD) \
	ROW(main_routes, "mainRoutes", TEXT, CHOICE("all", "subnets", "none"), \
	    ANYONE, READ_IN("nic/ip_config.c"), ENDS_WITH_POD) \
	ROW(no_gateway_route, "gatewayRoute", OPT_OUT, &schema_boolean, \
	    ANYONE, READ_IN("nic/ip_config.c"), ENDS_WITH_POD) \
	ROW(rules, "rules", JSON, LIST(OBJECT(rule_fields, check_rule), 64), \
	    ANYONE, IN_IP_CONFIG(ip_config_add_rules), ENDS_WITH_POD) \
	ROW(neighbors, "neighbors", JSON, LIST(OBJECT(neighbor_fields, NULL), 128), \
	    ANYONE, IN_IP_CONFIG(ip_config_add_neighbors), ENDS_WITH_POD) \
	ROW(vrf, "vrf", JSON, OBJECT(vrf_fields, check_vrf), \
	    ANYONE, IN_IP_CONFIG(ip_config_join_vrf), ENDS_WITH_POD) \
	ROW(sysctls, "sysctls", JSON, &sysctls, \
	    ANYONE_BUT(SHARED_GUARDS({ "*.proxy_*", .harm = "answer for the NIC's other users" }, \
				     { "*forwarding", .harm = TURNS_OFF_LRO })), \
	    IN_IP_CONFIG(ip_config_add_sysctls), UNDO_BY_MODE) \
	ROW(vlans, "vlans", JSON, &vlan_links, \
	    WITH_ALLOW("vlans", ALLOW_VLAN_LINKS, .items_follow = "interface"), \
	    READ_IN("nic/attach_upper.c"), ENDS_WITH_POD) \
	ROW(verify, "verify", FLAG, &schema_boolean, \
	    ANYONE, READ_IN("nic/attach_verify.c"), ENDS_WITH_POD) \
	ROW(pkey, "pkey", NUMBER, &partition_key, \
	    WITH_ALLOW("pkeys", ALLOW_PKEYS), READ_IN("nic/pod_child.c"), UNDO_BY_MODE)

#define OF_THE_WHOLE_NIC SHARED_REFUSES({ .reason = "they are the whole NIC's, and this NIC is shared" })

/* Those under interface.ethtool. A private flag is the driver's to define, and some act on the whole card. */
#define ETHTOOL_SETTINGS(ROW) \
	ROW(private_flags, "privateFlags", JSON, &private_flags, \
	    WITH_ALLOW("privateFlags", ALLOW_KEYS, OF_THE_WHOLE_NIC), \
	    ON_POD_LINK(pod_tuning_private_flags), UNDO_BY_MODE) \
	ROW(channels, "channels", JSON, OBJECT(channel_fields, NULL), \
	    ANYONE_BUT(OF_THE_WHOLE_NIC), ON_POD_LINK(pod_tuning_channels), UNDO_BY_MODE) \
	ROW(rings, "rings", JSON, OBJECT(ring_fields, NULL), \
	    ANYONE_BUT(OF_THE_WHOLE_NIC), ON_POD_LINK(pod_tuning_rings), UNDO_BY_MODE) \
	ROW(features, "features", JSON, &features, \
	    ANYONE_BUT(SHARED_GUARDS({ "*lro", TURNS_OFF_LRO }, \
				     { "large-receive-offload", TURNS_OFF_LRO })), \
	    ON_POD_LINK(pod_setup_ethtool), UNDO_BY_MODE)

/* A shared NIC refuses all of these. */
#define VF_SETTINGS(ROW) \
	ROW(vlan, "vlan", NUMBER, INTEGER(0, VLAN_MAX), \
	    WITH_ALLOW("vlans", ALLOW_NUMBERS(VLAN_MAX)), ON_PF, UNDO_VF) \
	ROW(qos, "qos", NUMBER, INTEGER(0, QOS_MAX), \
	    WITH_ALLOW("qos", ALLOW_NUMBERS(QOS_MAX)), ON_PF, UNDO_VF) \
	ROW(vlan_proto, "vlanProto", TEXT, &nic_schema_vlan_protocol, \
	    WITH_ALLOW("vlanProtos", ALLOW_CHOICES(&nic_schema_vlan_protocol, 2)), ON_PF, UNDO_VF) \
	ROW(mac, "mac", TEXT, &vf_mac, \
	    WITH_ALLOW("mac"), ON_PF, UNDO_VF | UNDO_LINK) \
	ROW(spoof_check, "spoofCheck", FLAG, &schema_boolean, \
	    WITH_ALLOW("spoofCheck"), ON_PF, UNDO_VF) \
	ROW(trust, "trust", FLAG, &schema_boolean, \
	    WITH_ALLOW("trust"), ON_PF, UNDO_VF) \
	ROW(min_tx_rate, "minTxRateMbps", NUMBER, INTEGER(0, RATE_MAX_MBPS), \
	    WITH_ALLOW("minTxRateMbps", ALLOW_NUMBERS(RATE_MAX_MBPS)), ON_PF, UNDO_VF) \
	ROW(max_tx_rate, "maxTxRateMbps", NUMBER, INTEGER(0, RATE_MAX_MBPS), \
	    MAY_TIGHTEN, ON_PF, UNDO_VF) \
	ROW(link_state, "linkState", TEXT, CHOICE("auto", "enable", "disable"), \
	    WITH_ALLOW("linkState"), ON_PF, UNDO_VF) \
	ROW(guid, "guid", TEXT, &port_guid, \
	    WITH_ALLOW("guid"), ON_PF, UNDO_VF | UNDO_DRIVER | UNDO_LINK)

#define RDMA_SETTINGS(ROW) \
	ROW(no_verbs, "verbs", OPT_OUT, &schema_boolean, \
	    MAY_TIGHTEN, READ_IN("nic/rdma.c"), ENDS_WITH_POD) \
	ROW(umad, "umad", FLAG, &schema_boolean, \
	    WITH_ALLOW("umad"), READ_IN("nic/describe.c"), ENDS_WITH_POD) \
	ROW(issm, "issm", FLAG, &schema_boolean, \
	    WITH_ALLOW("issm"), READ_IN("nic/describe.c"), ENDS_WITH_POD) \
	ROW(memlock, "memlock", TEXT, &container_schema_memlock, \
	    WITH_ALLOW("memlock"), READ_IN("cdi/hook/memlock.c"), ENDS_WITH_POD) \
	ROW(traffic_class, "trafficClass", NUMBER, INTEGER(0, TRAFFIC_CLASS_MAX), \
	    WITH_ALLOW("trafficClasses", ALLOW_NUMBERS(TRAFFIC_CLASS_MAX), SHARED_REFUSES( \
		{ .reason = "it would hold for the shared NIC's other users too; set it on the host, " \
			    "or set NCCL_IB_TC or UCX_IB_TRAFFIC_CLASS in variables" })), \
	    READ_IN("nic/traffic_class.c"), UNDO_CLASS)

// clang-format on
