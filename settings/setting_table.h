/* Every setting of a NicConfig, one row each. docs/claims.md has their meanings.
 *
 *   ROW(member, key, storage, type, who, apply, undo)
 *
 *   member    its name in struct nic_settings
 *   key       its name in a NicConfig
 *   storage   what the member is: see settings/settings.h
 *   type      how it is parsed: see plugin/config/schema.h
 *   who       who may set it: see plugin/config/tenant.h. ADMIN_ONLY, unless there is a reason.
 *   apply     the step that acts on it: see nic/setting_steps.h
 *   undo      what unprepare must put back because of it: see enum undo in settings/settings.h
 *
 * Each of those files defines ROW to pick its own columns, so a row that lacks one does not compile. */
#pragma once

// clang-format off

#define GENERAL_SETTINGS(ROW) \
	ROW(attach, "attach", ATTACH, CHOICE("pod", "cni", "vfio", "none"), \
	    WITH_ALLOW("vfio", .only_value = "vfio"), READ_IN("nic/modes.c"), UNDO_BY_MODE) \
	ROW(vhost_net, "vhostNet", FLAG, &schema_boolean, \
	    WITH_ALLOW("vhostNet"), READ_IN("nic/describe.c"), ENDS_WITH_POD) \
	ROW(numa, "numa", NUMA, CHOICE("warn", "require"), \
	    ANYONE, READ_IN("cdi/numa.c"), ENDS_WITH_POD) \
	ROW(env, "env", JSON, LIST(CHOICE("pcidevice", "nccl", "ucx"), 3), \
	    ANYONE, READ_IN("cdi/variables.c"), ENDS_WITH_POD)

/* Their steps run in this order. */
#define INTERFACE_SETTINGS(ROW) \
	ROW(name, "name", TEXT, &link_name, \
	    ANYONE, READ_IN("nic/pod_setup.c"), UNDO_BY_MODE) \
	ROW(mtu, "mtu", NUMBER, INTEGER(MTU_MIN, MTU_MAX), \
	    ANYONE, IN_IP_CONFIG(ip_config_set_mtu), UNDO_BY_MODE) \
	ROW(addresses, "addresses", JSON, &addresses, \
	    ANYONE, IN_IP_CONFIG(ip_config_add_addresses), ENDS_WITH_POD) \
	ROW(pool, "pool", TEXT, &value_label, \
	    ANYONE, READ_IN("plugin/claims/addresses.c"), ENDS_WITH_POD) \
	ROW(inherit, "inherit", FLAG, &schema_boolean, \
	    ANYONE, IN_IP_CONFIG(ip_config_inherit), UNDO_BY_MODE) \
	ROW(routes, "routes", JSON, LIST(OBJECT(route_fields, check_route), 128), \
	    ANYONE, IN_IP_CONFIG(ip_config_add_routes), ENDS_WITH_POD) \
	ROW(rules, "rules", JSON, LIST(OBJECT(rule_fields, check_rule), 64), \
	    ANYONE, IN_IP_CONFIG(ip_config_add_rules), ENDS_WITH_POD) \
	ROW(neighbors, "neighbors", JSON, LIST(OBJECT(neighbor_fields, NULL), 128), \
	    ANYONE, IN_IP_CONFIG(ip_config_add_neighbors), ENDS_WITH_POD) \
	ROW(vrf, "vrf", JSON, OBJECT(vrf_fields, check_vrf), \
	    ANYONE, IN_IP_CONFIG(ip_config_join_vrf), ENDS_WITH_POD) \
	ROW(sysctls, "sysctls", JSON, &sysctls, \
	    ANYONE, IN_IP_CONFIG(ip_config_add_sysctls), UNDO_BY_MODE) \
	ROW(ethtool, "ethtool", JSON, OBJECT(ethtool_fields, NULL), \
	    ANYONE, ON_POD_LINK(pod_setup_ethtool), UNDO_BY_MODE) \
	ROW(pkey, "pkey", NUMBER, &pkey, \
	    WITH_ALLOW("pkeys"), READ_IN("nic/pod_link.c"), UNDO_BY_MODE)

#define VF_SETTINGS(ROW) \
	ROW(vlan, "vlan", NUMBER, INTEGER(0, VLAN_MAX), \
	    WITH_ALLOW("vlans"), ON_PF, UNDO_VF) \
	ROW(qos, "qos", NUMBER, INTEGER(0, QOS_MAX), \
	    WITH_ALLOW("qos"), ON_PF, UNDO_VF) \
	ROW(vlan_proto, "vlanProto", TEXT, &nic_schema_vlan_protocol, \
	    WITH_ALLOW("vlanProtos"), ON_PF, UNDO_VF) \
	ROW(mac, "mac", TEXT, &mac_address, \
	    WITH_ALLOW("mac"), ON_PF, UNDO_VF | UNDO_LINK) \
	ROW(spoof_check, "spoofCheck", FLAG, &schema_boolean, \
	    WITH_ALLOW("spoofCheck"), ON_PF, UNDO_VF) \
	ROW(trust, "trust", FLAG, &schema_boolean, \
	    WITH_ALLOW("trust"), ON_PF, UNDO_VF) \
	ROW(min_tx_rate, "minTxRateMbps", NUMBER, INTEGER(0, RATE_MAX_MBPS), \
	    WITH_ALLOW("minTxRateMbps"), ON_PF, UNDO_VF) \
	ROW(max_tx_rate, "maxTxRateMbps", NUMBER, INTEGER(0, RATE_MAX_MBPS), \
	    MAY_TIGHTEN, ON_PF, UNDO_VF) \
	ROW(link_state, "linkState", TEXT, CHOICE("auto", "enable", "disable"), \
	    WITH_ALLOW("linkState"), ON_PF, UNDO_VF) \
	ROW(guid, "guid", TEXT, &guid, \
	    WITH_ALLOW("guid"), ON_PF, UNDO_VF | UNDO_DRIVER | UNDO_LINK)

#define RDMA_SETTINGS(ROW) \
	ROW(umad, "umad", FLAG, &schema_boolean, \
	    WITH_ALLOW("umad"), READ_IN("nic/describe.c"), ENDS_WITH_POD) \
	ROW(issm, "issm", FLAG, &schema_boolean, \
	    WITH_ALLOW("issm"), READ_IN("nic/describe.c"), ENDS_WITH_POD)

// clang-format on
