/* NicConfig: checking, merging, and what a tenant may set. Layers are written as YAML's flow style, but
 * reach the code as the API gives them: JSON, with no source text. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/node_config.h"
#include "plugin/config/yaml.h"
#include "tests/unit/unit.h"

struct example {
	const char *group;         /* its fields; NULL for no group */
	const char *class, *claim; /* "{...}, {...}", without apiVersion and kind */
	bool ambiguous, on_vfio;
	const char *gives, *fails; /* the result, or a part of the error */
};

#define SHARED "share: {claims: 4}, "
#define INTERFACE(fields) "{interface: {" fields "}}"

static json_t *list_of(const char *items)
{
	AUTO_FREE char *text = xasprintf("[%s]", items ?: "");
	json_t *list = NULL;
	struct error err;

	assert_ok(yaml_parse("test", text, strlen(text), &list, NULL, &err), err);
	return list;
}

static json_t *layers_of(const char *items)
{
	json_auto_t *header = json_pack("{ss ss}", "apiVersion", "nic.dra/v1", "kind", "NicConfig");
	json_t *layers = list_of(items);

	for (size_t i = 0; i < json_array_size(layers); i++)
		json_object_update_missing(json_array_get(layers, i), header);
	return layers;
}

static void try(struct example example)
{
	AUTO_FREE char *file =
		xasprintf("{apiVersion: nic.dra/v1, kind: NodeConfig, groups: {name: g, select: {}, %s}, "
			  "addressPools: [{name: p, subnet: 10.1.0.0/24}, {name: q, subnet: 10.2.0.0/24}]}",
			  example.group ?: "");
	AUTO(drop_node_config) struct node_config *config = NULL;
	json_auto_t *class = layers_of(example.class);
	json_auto_t *claim = layers_of(example.claim);
	json_auto_t *expected = list_of(example.gives);
	json_auto_t *result = NULL;
	struct error err;

	assert_ok(node_config_parse("node", file, strlen(file), &config, &err), err);

	const struct group *group = example.group ? node_config_group(config, "g") : NULL;
	const struct nic_config_sources sources = { .group = group,
						    .class_config = class,
						    .claim_config = claim,
						    .ambiguous_config = example.ambiguous ? class : NULL,
						    .on_vfio = example.on_vfio,
						    .shared = group && group->share_claims };
	int rc = nic_config_resolve(&sources, &result, &err);

	if (rc < 0 && example.fails)
		assert_contains(err.text, example.fails);
	else if (rc < 0 || !json_equal(result, json_array_get(expected, 0)))
		fail_msg("class %s, claim %s: %s", example.class ?: "none", example.claim ?: "none",
			 rc < 0 ? err.text : json_dumps(result, 0));
}

#define TRY_ALL(examples)                                                                                    \
	for (size_t i = 0; i < ARRAY_SIZE(examples); i++)                                                    \
	try((examples)[i])

static void the_normal_form_holds_only_what_was_asked(void **state)
{
	static const struct example examples[] = {
		{ .gives = "{}" },
		{ .claim = "{vf: {}, rdma: null, interface: {routes: [], inherit: false}}", .gives = "{}" },
		{ .class = "{vf: {vlan: 5, vlanProto: 802.1AD, mac: 02-00-00-00-00-0A, guid: "
			   "'02:00:00:00:00:00:00:FF'}}",
		  .gives = "{vf: {vlan: 5, vlanProto: 802.1ad, mac: '02:00:00:00:00:0a', guid: "
			   "'02:00:00:00:00:00:00:ff'}}" },
		{ .class = INTERFACE("pkey: '0x8001'"), .gives = INTERFACE("pkey: 32769") },
		{ .claim = INTERFACE("addresses: '2001:DB8:0::7/64', routes: {destination: 192.0.2.9}"),
		  .gives =
			  INTERFACE("addresses: ['2001:db8::7/64'], routes: [{destination: 192.0.2.9/32}]") },
		{ .claim = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.arp_ignore: 1}, vrf: {name: red}"),
		  .gives = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.arp_ignore: '1'}, vrf: {name: red}") },
		{ .claim = "{numa: require, env: nccl}", .gives = "{numa: require, env: [nccl]}" },
		{ .class = "{vf: {mac: Stable, guid: stable}}",
		  .gives = "{vf: {mac: stable, guid: stable}}" },
		{ .class = "{rdma: {memlock: Unlimited}}", .gives = "{rdma: {memlock: unlimited}}" },
		{ .class = "{rdma: {memlock: 1.5Gi}}", .gives = "{rdma: {memlock: '1610612736'}}" },
		{ .class = "{rdma: {memlock: 64M}}", .gives = "{rdma: {memlock: '64000000'}}" },
		{ .class = "{rdma: {memlock: '1e9'}}", .gives = "{rdma: {memlock: '1000000000'}}" },
		{ .class = "{rdma: {memlock: 68719476736}}", .gives = "{rdma: {memlock: '68719476736'}}" },
		{ .group = "defaults: {variables: {A: 010, B: true, C: 1.50}}",
		  .class = "{variables: {D: 4}}",
		  .gives = "{variables: {A: '010', B: 'true', C: '1.50', D: '4'}}" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "7", "the class's NicConfig: 7 is not accepted; use a mapping" },
		{ "{driver: x, kind: VfConfig}", "kind: \"VfConfig\" is not accepted; use NicConfig" },
		{ "{vf: {maxTxRate: 1}}", "vf.maxTxRate: unknown key; did you mean maxTxRateMbps?" },
		{ "{vf: {spoofchk: true}}", "did you mean spoofCheck?" },
		{ "{\"a\\nb%s\": 1}", "a?b%s: unknown key" },
		{ INTERFACE("mut: 1"), "did you mean mtu?" },
		{ "{attach: move}", "use pod, cni, vfio or none" },
		{ "{env: [nccl, 'A=b']}", "env[1]: \"A=b\" is not accepted" },
		{ "{vf: {vlan: 4096}}", "vf.vlan: 4096 is not accepted; use an integer from 0 to 4094" },
		{ "{rdma: {trafficClass: 256}}", "rdma.trafficClass: 256 is not accepted" },
		{ "{rdma: {memlock: 0}}", "rdma.memlock: 0 is not accepted; use unlimited" },
		{ "{rdma: {memlock: -1}}", "rdma.memlock: -1 is not" },
		{ "{rdma: {memlock: 2GB}}", "rdma.memlock: \"2GB\" is not" },
		{ "{rdma: {memlock: 512m}}", "rdma.memlock: \"512m\" is not" },
		{ "{rdma: {memlock: '0x10'}}", "rdma.memlock: \"0x10\" is not" },
		{ "{rdma: {memlock: '1e999'}}", "rdma.memlock: \"1e999\" is not" },
		{ "{rdma: {memlock: true}}", "rdma.memlock: true is not" },
		{ "{variables: {'A=B': c}}", "this name is not accepted" },
		{ "{variables: {NICDRA_X_RDMA_DEVICE: c}}", "with neither NICDRA_ nor PCIDEVICE_" },
		{ "{variables: {A: \"b\\nc\"}}", "no control characters" },
		{ "{variables: {A: [b]}}", "variables.A: " },
		{ "{variables: {NCCL_IB_HCA: mlx5}}, {env: nccl}", "env: nccl sets NCCL_IB_HCA too" },
		{ INTERFACE("neighbors: {destination: 192.0.2.1, hardwareAddr: stable}"),
		  "\"stable\" is not" },
		{ "{vf: {vlan: -1}}", "vf.vlan: -1 is not" },
		{ "{vf: {vlan: 1.5}}", "vf.vlan: 1.5 is not" },
		{ "{vf: {vlan: null}}", "an empty value is not" },
		{ "{vf: {trust: 'on'}}", "use true or false" },
		{ "{vf: {qos: 3}}", "vf.qos: needs vf.vlan" },
		{ "{vf: {vlanProto: 802.1q}}", "vf.vlanProto: needs vf.vlan" },
		{ "{vf: {vlan: 0, qos: 3}}", "vf.qos: needs a vlan from 1" },
		{ "{vf: {vlan: 0, vlanProto: 802.1ad}}", "802.1ad needs a vlan" },
		{ "{vf: {minTxRateMbps: 2}}, {vf: {maxTxRateMbps: 1}}",
		  "together: vf.minTxRateMbps: 2 is above" },
		{ "{vf: {mac: '01:00:5e:00:00:01'}}", "neither multicast nor zero" },
		{ "{vf: {mac: '00:00:00:00:00:00'}}", "neither multicast nor zero" },
		{ "{vf: {guid: 'ff:ff:ff:ff:ff:ff:ff:ff'}}", "not all 00 or ff" },
		{ "{attach: vfio, interface: {mtu: 1500}}",
		  "interface.mtu: has no effect with attach: vfio" },
		{ INTERFACE("name: ../x"), "interface.name" },
		{ INTERFACE("name: 'a,b=c'"), "interface.name" },
		{ INTERFACE("name: all"), "interface.name" },
		{ INTERFACE("name: lo"), "interface.name" },
		{ INTERFACE("name: a234567890123456"), "at most 15" },
		{ INTERFACE("pool: a/b"), "interface.pool" },
		{ INTERFACE("pkey: 0x8000"), "a partition key" },
		{ INTERFACE("pkey: '0x10001'"), "a partition key" },
		{ INTERFACE("addresses: [192.0.2.7]"),
		  "addresses[0]: \"192.0.2.7\" is not accepted; use a unicast address with its prefix" },
		{ INTERFACE("addresses: [224.0.0.1/24]"), "unicast" },
		{ INTERFACE("addresses: [192.0.2.7/24, 192.0.2.7/25]"), "192.0.2.7 is there twice" },
		{ INTERFACE("addresses: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17]"),
		  "limit of 16" },
		{ INTERFACE("pool: a, inherit: true"), "are alternatives" },
		{ INTERFACE("addresses: ['2001:db8::7/64'], mtu: 1279"),
		  "interface.mtu: IPv6 needs at least 1280" },
		{ INTERFACE("routes: [{gateway: 192.0.2.1}]"), "interface.routes[0].destination: missing" },
		{ INTERFACE("routes: [{destination: 192.0.2.1/24}]"), "no host bits" },
		{ INTERFACE("routes: [{destination: '::/0', gateway: 192.0.2.1}]"),
		  "routes[0].gateway: must be IPv6" },
		{ INTERFACE("routes: [{destination: 0.0.0.0/0, onlink: true}]"), "needs a gateway" },
		{ INTERFACE("rules: [{source: '::/0', destination: 0.0.0.0/0, table: 1}]"),
		  "source: must be IPv4" },
		{ INTERFACE("rules: [{table: 1}], vrf: {name: red}"), "rules: cannot go with vrf" },
		{ INTERFACE("routes: [{destination: '::/0', table: 1}], vrf: {name: red, table: 2}"),
		  "the VRF's table" },
		{ INTERFACE("name: red, vrf: {name: red}"), "other than the interface's" },
		{ INTERFACE("vrf: {name: red, table: 254}"), "the kernel's own" },
		{ INTERFACE("neighbors: [{destination: 192.0.2.1}]"), "hardwareAddr: missing" },
		{ INTERFACE("sysctls: {net.ipv4.conf.all.forwarding: 1}"), "this name is not accepted" },
		{ INTERFACE("sysctls: {net.ipv4.conf.IFNAME./../all/forwarding: 1}"),
		  "this name is not accepted" },
		{ INTERFACE("sysctls: {net.ipv4.conf.IFNAME.: 1}"), "this name is not accepted" },
		{ INTERFACE("sysctls: {kernel.core_pattern: x}"), "this name is not accepted" },
		{ INTERFACE("sysctls: {net.ipv4.conf.IFNAME.tag: \"1\\n2\"}"), "no control characters" },
		{ INTERFACE("ethtool: {features: {'a b': true}}"), "this name is not accepted" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		try((struct example){ .class = cases[i][0], .fails = cases[i][1] });
}

static void text_from_the_api_is_taken_whole(void **state)
{
	json_auto_t *bare = list_of("{attach: pod}");
	json_auto_t *cut = layers_of("{}");
	json_t *result = NULL;
	struct error err;

	(void)state;
	assert_true(nic_config_resolve(&(struct nic_config_sources){ .claim_config = bare }, &result, &err) <
		    0);
	assert_contains(err.text, "the claim's NicConfig: needs \"apiVersion: nic.dra/v1\"");
	json_object_set_new(json_array_get(cut, 0), "attach", json_stringn("pod\0x", 5));
	assert_true(nic_config_resolve(&(struct nic_config_sources){ .claim_config = cut }, &result, &err) <
		    0);
	assert_contains(err.text, "attach: \"pod\\u0000x\" is not accepted");
}

static void later_layers_win_field_by_field(void **state)
{
	static const struct example examples[] = {
		{ "defaults: {interface: {name: a, mtu: 1500}, vf: {vlan: 1, trust: true}, env: [nccl, ucx]}",
		  "{interface: {mtu: 9000}, vf: {vlan: 2}}",
		  "{interface: {name: b}, env: [ucx]}, {interface: {name: c}}",
		  .gives = "{interface: {name: c, mtu: 9000}, vf: {vlan: 2, trust: true}, env: [ucx]}" },
		{ .class = INTERFACE("ethtool: {features: {a: true, b: true}}"),
		  INTERFACE("ethtool: {features: {b: false}}"),
		  .gives = INTERFACE("ethtool: {features: {a: true, b: false}}") },
		{ "defaults: {vf: {qos: 3}}", "{vf: {vlan: 2}}", .gives = "{vf: {vlan: 2, qos: 3}}" },
		{ "defaults: " INTERFACE("inherit: true"), INTERFACE("pool: p"),
		  .gives = INTERFACE("pool: p") },
		{ .class = INTERFACE("pool: p"),
		  INTERFACE("addresses: 192.0.2.7/24"),
		  .gives = INTERFACE("addresses: [192.0.2.7/24]") },
		{ .class = INTERFACE("addresses: 192.0.2.7/24"),
		  INTERFACE("inherit: true"),
		  .gives = INTERFACE("inherit: true") },
		{ .class = INTERFACE("pool: p"), INTERFACE("inherit: false"), .gives = INTERFACE("pool: p") },
		{ .class = INTERFACE("inherit: true"), INTERFACE("inherit: false"), .gives = "{}" },
		{ .class = INTERFACE("pool: p"), INTERFACE("addresses: []"), .gives = "{}" },
		{ .class = INTERFACE("pool: p"), "{attach: none}", .gives = "{attach: none}" },
		{ .class = "{attach: cni}",
		  INTERFACE("mtu: 1500"),
		  .fails = "claim's NicConfig: interface.mtu: has no effect with attach: cni" },
	};

	(void)state;
	TRY_ALL(examples);
}

/* test_setting_table.c tries the rule itself on every row. */
static void the_rule_at_its_edges(void **state)
{
	static const struct example examples[] = {
		{ .claim = "{vf: {trust: true}}",
		  .fails = "vf.trust: true is not allowed; an administrator can set it in the class, or add "
			   "allow.trust to a group" },
		{ "allow: {trust: false, vlans: true}", .claim = "{vf: {vlan: 9, trust: true}}",
		  .fails = "vf.trust" },
		{ "allow: {vlans: '5,100-199'}", .claim = "{vf: {vlan: 0}}",
		  .fails = "vf.vlan: 0 is not allowed; allow.vlans of group g is 5, 100-199" },
		{ "allow: {vlans: 1-9}", .claim = "{vf: {vlan: 1}}, {vf: {vlan: 2}}",
		  .gives = "{vf: {vlan: 2}}" },
		{ "allow: {vlans: 1-9}", .claim = "{vf: {vlan: 1}}, {vf: {vlan: 10}}",
		  .fails = "10 is not allowed" },
		{ "allow: {pkeys: 0x1-0x10}", .claim = INTERFACE("pkey: 0x8010"),
		  .gives = INTERFACE("pkey: 0x8010") },
		{ "allow: {pkeys: 0x1-0x10}", .claim = INTERFACE("pkey: 0x8011"),
		  .fails = "allow.pkeys of group g" },
		{ SHARED "allow: {addresses: 192.0.2.0/25}",
		  .claim = INTERFACE("addresses: [192.0.2.7/24, 192.0.2.200/24]"),
		  .fails = "allow.addresses of group g" },
		{ .claim = "{vf: {maxTxRateMbps: 500}}", .gives = "{vf: {maxTxRateMbps: 500}}" },
		{ .class = "{vf: {maxTxRateMbps: 500}}",
		  "{vf: {maxTxRateMbps: 100}}",
		  .gives = "{vf: {maxTxRateMbps: 100}}" },
		{ .class = "{vf: {maxTxRateMbps: 500}}",
		  "{vf: {maxTxRateMbps: 501}}",
		  .fails = "may not lift that; use 1 to 500" },
		{ "defaults: {vf: {maxTxRateMbps: 500}}", .claim = "{vf: {maxTxRateMbps: 0}}",
		  .fails = "may not lift" },
		{ .class = "{vf: {vlan: 5}}", "{vf: null}", .gives = "{vf: {vlan: 5}}" },
		{ .class = "{attach: cni}", "{attach: pod}", .gives = "{attach: pod}" },
		{ "defaults: {attach: cni, interface: {mtu: 9000}}",
		  .gives = "{attach: cni, interface: {mtu: 9000}}" },
		{ "defaults: {attach: cni, interface: {mtu: 9000}}", "{attach: none}",
		  .gives = "{attach: none}" },
		{ "defaults: {interface: {mtu: 9000}}", "{attach: cni}", .gives = "{attach: cni}" },
		{ "defaults: {attach: cni}", "{interface: {mtu: 9000}}", .gives = "{attach: cni}" },
		{ "allow: {vfio: true}", "{attach: cni}", "{attach: vfio}", .fails = "attach: the class or" },
		{ .class = INTERFACE("mtu: 9000"), .ambiguous = true, .gives = INTERFACE("mtu: 9000") },
		{ SHARED, .claim = INTERFACE("pool: p"), .gives = INTERFACE("pool: p") },
		{ SHARED, INTERFACE("addresses: 192.0.2.7/24"), INTERFACE("pool: p"),
		  .fails = "interface.addresses: the class or" },
		{ SHARED, INTERFACE("addresses: 192.0.2.7/24"), INTERFACE("addresses: []"),
		  .fails = "interface.addresses: the class or" },
		{ SHARED, INTERFACE("pool: p"), INTERFACE("addresses: 192.0.2.7/24"),
		  .fails = "is not allowed" },
		{ SHARED, .claim = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: 1}"),
		  .fails = "turn off LRO" },
		{ SHARED, .claim = INTERFACE("sysctls: {net.ipv6.conf.IFNAME.forwarding: 1}"),
		  .fails = "turn off LRO" },
		{ SHARED, .claim = INTERFACE("sysctls: {net.ipv6.conf.IFNAME.force_forwarding: 1}"),
		  .fails = "turn off LRO" },
		{ SHARED, .claim = INTERFACE("ethtool: {features: {rx-lro: false}}"),
		  .fails = "turn off LRO" },
		{ SHARED, .claim = INTERFACE("ethtool: {features: {lro: false}}"), .fails = "turn off LRO" },
		{ SHARED, .claim = INTERFACE("ethtool: {features: {large-receive-offload: false}}"),
		  .fails = "turn off LRO" },
		{ SHARED, INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: 1}"),
		  INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: 1}"),
		  .gives = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: '1'}") },
		{ .claim = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: 1}"),
		  .gives = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.forwarding: '1'}") },
		{ SHARED, .claim = INTERFACE("sysctls: {net.ipv4.conf.IFNAME.proxy_arp: 1}"),
		  .fails = "interface.sysctls: net.ipv4.conf.IFNAME.proxy_arp could answer for" },
		{ SHARED, INTERFACE("pool: p"), INTERFACE("pool: q"),
		  .fails = "interface.pool: the class or" },
		{ SHARED, INTERFACE("pool: p"), INTERFACE("pool: p"), .gives = INTERFACE("pool: p") },
		{ .class = INTERFACE("pool: p"), INTERFACE("pool: q"), .gives = INTERFACE("pool: q") },
	};

	(void)state;
	TRY_ALL(examples);
}

#define REFUSED(fields, why)                                                                                 \
	{                                                                                                    \
		.class = INTERFACE(fields), .fails = (why)                                                   \
	}
#define KEPT(fields) .claim = INTERFACE(fields), .gives = INTERFACE(fields)

static void a_link_that_contradicts_itself_is_refused(void **state)
{
	static const struct example examples[] = {
		REFUSED("dhcp: true, addresses: [192.0.2.7/24]", "interface.dhcp: gives the link its IPv4"),
		REFUSED("dhcp: true, inherit: true", "interface.dhcp: cannot go with inherit"),
		{ KEPT("dhcp: true, slaac: true, addresses: ['2001:db8::7/64']") },
		REFUSED("slaac: true, mtu: 1000", "interface.mtu: IPv6 needs at least 1280"),
		REFUSED("pool: [p, q, p]", "interface.pool: p is there twice"),
		REFUSED("byOrdinal: 1", "interface.byOrdinal"),
		{ .claim = INTERFACE("byOrdinal: true"), .fails = "interface.byOrdinal: needs a pool" },
		REFUSED("routes: {destination: 10.0.0.0/8, gateway: pool}",
			"interface.routes[0].gateway: the link has no pool"),
		REFUSED("pool: p, vlans: {id: 5, routes: {destination: 10.0.0.0/8, gateway: pool}}",
			"interface.vlans[0].routes[0].gateway: the link has no pool"),
		REFUSED("bond: {mode: fast}", "interface.bond.mode"),
		REFUSED("bond: {name: a}, name: a", "interface.bond: needs a name other than"),
		REFUSED("bond: {name: a}, vrf: {name: a}", "interface.bond: needs a name other than"),
		REFUSED("bond: {name: a}, inherit: true", "interface.bond: cannot go with inherit"),
		REFUSED("vlans: [{id: 0}]", "interface.vlans[0].id: 0 is not accepted"),
		REFUSED("vlans: [{id: 5}, {id: 5}]", "interface.vlans[1].id: 5 is there twice"),
		REFUSED("vlans: [{id: 5, name: a}, {id: 6, name: a}]", "vlans[1].name: a is there twice"),
		REFUSED("bond: {name: a}, vlans: {id: 5, name: a}", "a is interface.bond.name too"),
		REFUSED("vlans: {id: 5, pool: p, addresses: 192.0.2.7/24}",
			"addresses and pool are alternatives"),
		REFUSED("mtu: 1000, vlans: {id: 5, addresses: '2001:db8::7/64'}", "IPv6 needs at least"),
		REFUSED("vlans: {id: 5, mtu: 1000, addresses: '2001:db8::7/64'}", "vlans.mtu: IPv6 needs"),
		{ .claim = INTERFACE("mtu: 1500"),
		  .class = INTERFACE("mtu: 9000, vlans: {id: 5, mtu: 9000}"),
		  .fails = "vlans[0].mtu: cannot be above interface.mtu" },
		REFUSED("ethtool: {rings: {rx: 0}}", "interface.ethtool.rings.rx: 0 is not accepted"),
		{ SHARED, INTERFACE("ethtool: {rings: {rx: 64}}"),
		  .fails = "interface.ethtool.rings: they are" },
		{ SHARED, INTERFACE("bond: {name: a}"), .fails = "interface.bond: a bond needs devices" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void a_later_source_of_addresses_replaces_an_earlier_one(void **state)
{
	static const struct example examples[] = {
		{ .claim = INTERFACE("pool: [p]"), .gives = INTERFACE("pool: p") },
		{ .class = INTERFACE("pool: p"), KEPT("pool: [q, r]") },
		{ .class = INTERFACE("pool: p"), KEPT("dhcp: true") },
		{ .class = INTERFACE("dhcp: true"), KEPT("addresses: [192.0.2.7/24]") },
		{ .class = INTERFACE("pool: p"),
		  INTERFACE("slaac: true"),
		  .gives = INTERFACE("pool: p, slaac: true") },
		{ .class = INTERFACE("pool: p"), INTERFACE("pool: []"), .gives = "{}" },
		{ .class = INTERFACE("pool: p, byOrdinal: true"), KEPT("addresses: [192.0.2.7/24]") },
		{ .class = INTERFACE("byOrdinal: true"),
		  INTERFACE("pool: p"),
		  .gives = INTERFACE("pool: p, byOrdinal: true") },
		{ .class = INTERFACE("pool: p"),
		  INTERFACE("routes: {destination: 10.0.0.0/8, gateway: pool}"),
		  .gives = INTERFACE("pool: p, routes: [{destination: 10.0.0.0/8, gateway: pool}]") },
	};

	(void)state;
	TRY_ALL(examples);
}

static void vfio_keeps_only_a_pool_that_was_named_for_it(void **state)
{
	static const char both[] = "{attach: vfio, interface: {pool: p}}";
	static const struct example examples[] = {
		{ "defaults: {interface: {mtu: 9000}}", both, .gives = both },
		{ .class = "{attach: vfio}", INTERFACE("pool: p"), .gives = both },
		{ "allow: {vfio: true}", .claim = INTERFACE("pool: p") ", {attach: vfio}", .gives = both },
		{ "defaults: {interface: {pool: p, byOrdinal: true}}", "{attach: vfio}",
		  .gives = "{attach: vfio}" },
		{ .class = both,
		  INTERFACE("addresses: [192.0.2.7/24]"),
		  .gives = "{attach: vfio, interface: {addresses: [192.0.2.7/24]}}" },
		{ "defaults: {interface: {addresses: [192.0.2.7/24]}}", "{attach: vfio}",
		  .gives = "{attach: vfio}" },
		{ .class = "{attach: none, interface: {pool: p}}",
		  .fails = "has no effect with attach: none" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void keep_vfio_follows_the_function(void **state)
{
	static const char network[] =
		"{attach: pod, keepVfio: true, interface: {name: n1, mtu: 9000, pool: p}}";
	static const char vfio[] = "{attach: vfio, keepVfio: true, interface: {name: n1, pool: p}}";
	static const struct example examples[] = {
		{ "defaults: {attach: cni}", network, .gives = network },
		{ "defaults: {attach: cni}", network, .on_vfio = true, .gives = vfio },
		{ "defaults: {attach: vfio}", network, INTERFACE("mtu: 1400"), .gives = vfio },
		{ "defaults: {attach: vfio}", "{attach: pod}", .on_vfio = true, .gives = "{attach: pod}" },
		{ "defaults: {interface: {pool: p}}", "{attach: none, keepVfio: true}", .on_vfio = true,
		  .gives = "{attach: vfio, keepVfio: true}" },
		{ .class = "{attach: cni, keepVfio: true}",
		  .on_vfio = true,
		  .gives = "{attach: cni, keepVfio: true}" },
		{ "allow: {vfio: true}", .claim = "{keepVfio: true}", .fails = "keepVfio: only the class" },
		{ "defaults: {interface: {name: n1}}", "{attach: vfio}", .gives = "{attach: vfio}" },
		{ "defaults: {interface: {name: n%d}}", "{attach: vfio}",
		  .gives = "{attach: vfio, interface: {name: n%d}}" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void allow_can_close_attach(void **state)
{
	static const char closed[] = "allow: {attach: false, vfio: true}";
	static const struct example examples[] = {
		{ closed, "{attach: cni}", "{attach: cni}", .gives = "{attach: cni}" },
		{ closed, "{attach: cni}", "{attach: pod}", .fails = "a claim may not change that" },
		{ closed, .claim = "{attach: vfio}", .fails = "allow.attach of group g is false" },
		{ closed, "{attach: pod}", .ambiguous = true, .fails = "write one claim for each class" },
		{ "allow: {attach: true}", "{attach: cni}", "{attach: pod}", .gives = "{attach: pod}" },
		{ "allow: {attach: true}", .claim = "{attach: vfio}", .fails = "add allow.vfio" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void patterns_and_route_options_have_their_limits(void **state)
{
	static const struct example examples[] = {
		{ .claim = INTERFACE("name: abcdefghijkl%d"), .gives = INTERFACE("name: abcdefghijkl%d") },
		{ .claim = INTERFACE("name: abcdefghijklm%d"), .fails = "at most 12 and then %d" },
		{ .claim = INTERFACE("name: '%d'"), .fails = "is not accepted" },
		{ .claim = INTERFACE("name: a%db"), .fails = "is not accepted" },
		{ .claim = INTERFACE("name: a%s%d"), .fails = "is not accepted" },
		{ .claim = INTERFACE("bond: {name: a%d}"), .fails = "is not accepted" },
		{ .claim = INTERFACE("routes: {destination: 10.0.0.0/8, mtu: 67}"), .fails = "68 to 65520" },
		{ .claim = INTERFACE("routes: {destination: 10.0.0.0/8, scope: 255}"), .fails = "0 to 254" },
		{ .claim = INTERFACE("routes: {destination: 10.0.0.0/8, gateway: 10.1.0.1, scope: 253}"),
		  .fails = "cannot go with a gateway" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void allow_binds_pools_and_addresses_where_it_names_them(void **state)
{
	static const struct example examples[] = {
		{ "allow: {vlans: true}", KEPT("pool: p") },
		{ "allow: {vlans: true}", KEPT("addresses: [192.0.2.7/24]") },
		{ "allow: {pools: true}", KEPT("pool: p") },
		{ "allow: {pools: false}", .claim = INTERFACE("pool: p"),
		  .fails = "interface.pool: p is not allowed" },
		{ "allow: {addresses: 192.0.2.0/25}", KEPT("addresses: [192.0.2.7/24]") },
		{ "allow: {addresses: 192.0.2.0/25}", .claim = INTERFACE("addresses: 192.0.2.200/24"),
		  .fails = "allow.addresses of group g is 192.0.2.0/25" },
		{ "allow: {addresses: false, vlans: true}",
		  .claim = INTERFACE("vlans: {id: 5, addresses: 192.0.2.7/24}"),
		  .fails = "interface.vlans[0].addresses: 192.0.2.7/24 is not allowed" },
		{ SHARED "allow: {vlans: true}",
		  .claim = INTERFACE("vlans: {id: 5, addresses: 192.0.2.7/24}"),
		  .fails = "interface.vlans[0].addresses: 192.0.2.7/24 is not allowed" },
		{ "allow: {pools: false, vlans: true}",
		  .claim = INTERFACE("vlans: [{id: 4}, {id: 5, pool: p}]"),
		  .fails = "interface.vlans[1].pool: p is not allowed" },
		{ "allow: {pools: false}", INTERFACE("pool: p"), KEPT("pool: p") },
		{ "allow: {vlans: 5-6}", .claim = INTERFACE("vlans: [{id: 5}, {id: 7}]"),
		  .fails = "interface.vlans: 5, 7 is not allowed; allow.vlans of group g is 5-6" },
		{ SHARED, INTERFACE("pool: p"), INTERFACE("dhcp: true"),
		  .fails = "interface.pool: the class or" },
		{ SHARED, INTERFACE("dhcp: true"), INTERFACE("pool: p"),
		  .fails = "interface.dhcp: the class or" },
		{ "allow: {pools: [p, q]}", INTERFACE("pool: p"), KEPT("pool: q") },
		{ "allow: {pools: [p, q]}", KEPT("pool: [q, p]") },
		{ "allow: {pools: [p, q]}", .claim = INTERFACE("pool: [p, r]"),
		  .fails = "interface.pool: p, r is not allowed; allow.pools of group g is p, q" },
	};

	(void)state;
	TRY_ALL(examples);
}

static void a_shared_nic_refuses_what_would_take_it_whoever_asks(void **state)
{
	static const char *const cases[][2] = {
		{ "{attach: vfio}", "attach: vfio needs a device of its own" },
		{ "{attach: cni}", "attach: cni would take a shared NIC from its other users" },
		{ INTERFACE("inherit: true"), "interface.inherit: the host keeps the addresses" },
		{ "{vf: {maxTxRateMbps: 1}}", "vf: these settings need a VF of their own" },
		{ "{rdma: {trafficClass: 0}}",
		  "rdma.trafficClass: it would hold for the shared NIC's other" },
		{ "{vf: {trust: false}}", "vf: these settings need a VF of their own" },
	};
	static const struct example defaults[] = {
		{ SHARED "defaults: {attach: cni}", .fails = "attach: cni would take a shared NIC" },
		{ SHARED "defaults: {attach: cni}", "{attach: pod}", .gives = "{attach: pod}" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		try((struct example){ SHARED, .class = cases[i][0], .fails = cases[i][1] });
		try((struct example){ SHARED "allow: {vfio: true, trust: true, trafficClasses: true}",
				      .claim = cases[i][0], .fails = cases[i][1] });
	}
	TRY_ALL(defaults);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_normal_form_holds_only_what_was_asked),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(text_from_the_api_is_taken_whole),
		cmocka_unit_test(later_layers_win_field_by_field),
		cmocka_unit_test(the_rule_at_its_edges),
		cmocka_unit_test(a_link_that_contradicts_itself_is_refused),
		cmocka_unit_test(a_later_source_of_addresses_replaces_an_earlier_one),
		cmocka_unit_test(keep_vfio_follows_the_function),
		cmocka_unit_test(allow_can_close_attach),
		cmocka_unit_test(patterns_and_route_options_have_their_limits),
		cmocka_unit_test(vfio_keeps_only_a_pool_that_was_named_for_it),
		cmocka_unit_test(allow_binds_pools_and_addresses_where_it_names_them),
		cmocka_unit_test(a_shared_nic_refuses_what_would_take_it_whoever_asks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
