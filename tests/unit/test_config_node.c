/* The node config: what it refuses, and what its rules mean. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_config.h"
#include "tests/unit/unit.h"

#define AUTO_CONFIG AUTO(drop_node_config) struct node_config *
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define GROUP(fields) "groups: [{name: g, select: {types: vf}, " fields "}]"
#define SELECT(keys) "groups: [{name: g, select: {" keys "}}]"
#define SET(values) "attributes: [{select: {}, set: {" values "}}]"
#define POOL(fields) "addressPools: [{name: p, " fields "}]"

static const struct selector_subject pf = {
	.type = "pf",
	.pci_address = "0000:03:00.0",
	.vendor = "15b3",
	.device = "1017",
	.driver = "mlx5_core",
	.index = -1,
	.link_type = "ethernet",
	.if_names = NAMES("ens3f0"),
	.rdma_devices = NAMES("mlx5_0"),
};
static const struct selector_subject vf = {
	.type = "vf",
	.pci_address = "0000:03:0a.1",
	.vendor = "15b3",
	.device = "101e",
	.driver = "mlx5_core",
	.acpi_index = "101",
	.pf_name = "ens3f0",
	.pf_pci_address = "0000:03:00.0",
	.pf_device = "1017",
	.index = 5,
	.link_type = "ethernet",
	.pkey = "0x800a",
	.if_names = NAMES("ens3f0v5", "second"),
	.rdma_devices = NAMES("mlx5_7"),
};
static const struct selector_subject sf = { .type = "sf", .pf_name = "ens3f0", .index = 88 };

/* The body starts on line 3. */
static int parse(const char *body, struct node_config **ret, struct error *err)
{
	AUTO_FREE char *text = xasprintf("apiVersion: nic.dra/v1\nkind: NodeConfig\n%s\n", body);

	return node_config_parse("f", text, strlen(text), ret, err);
}

static struct node_config *load(const char *body)
{
	struct node_config *config = NULL;
	struct error err;

	assert_ok(parse(body, &config, &err), err);
	return config;
}

static void assert_refused(const char *body, const char *expected)
{
	struct node_config *config = NULL;
	struct error err;

	if (parse(body, &config, &err) == 0)
		fail_msg("accepted: %s", body);
	assert_contains(err.text, expected);
}

static bool selects(const char *select, const struct selector_subject *subject)
{
	AUTO_FREE char *body = xasprintf("groups:\n- name: g\n  select: %s", select);
	AUTO_CONFIG config = load(body);

	return node_config_group_for(config, subject, NULL);
}

static void a_group_has_what_its_file_says(void **state)
{
	AUTO_CONFIG config = load(
		"publish: groups\ngroups:\n"
		"- {name: a, select: {pfNames: ens3f0}, pf: {numVfs: 8, mtu: 9000.0}, namespaces: [ceph, "
		"123],\n"
		"   takeFromHost: yes, resourceName: intel.com/sriov, defaults: {attach: CNI}}\n"
		"- {name: b, select: {}, share: {claims: 64, parent: bond0.200}}");
	const struct group *a = node_config_group(config, "a"), *b = node_config_group_at(config, 1);

	(void)state;
	assert_false(node_config_publishes_all(config));
	assert_true(a->pf_num_vfs == 8 && a->pf_mtu == 9000 && a->take_from_host && !a->share_claims);
	assert_string_equal(a->resource_name, "intel.com/sriov");
	assert_string_equal(json_text_at(a->defaults, "attach"), "cni");
	assert_true(b->pf_num_vfs == -1 && b->pf_mtu == -1 && !b->take_from_host && b->share_claims == 64);
	assert_string_equal(b->share_mode, "macvlan");
	assert_string_equal(b->share_parent, "bond0.200");
	assert_true(group_admits(a, "ceph") && group_admits(a, "123") && group_admits(b, "other"));
	assert_false(group_admits(a, "other"));
	assert_ptr_equal(node_config_group_for(config, &vf, NULL), a);
	assert_ptr_equal(node_config_group_for(config, &pf, NULL), b);
	assert_null(node_config_group_at(config, 2));
	assert_null(node_config_group(config, "c"));
}

static void selectors_match(void **state)
{
	static const struct {
		const char *select;
		bool pf, vf, sf;
	} cases[] = {
		{ "{}", 1, 1, 1 },
		{ "{types: [pf, sf]}", 1, 0, 1 },
		{ "{vendors: [8086, 0x15B3]}", 1, 1, 0 },
		{ "{vendors: 15b3, devices: 1017}", 1, 0, 0 },
		{ "{vendors: 8086, devices: 1017}", 0, 0, 0 },
		{ "[{vendors: 8086}, {devices: 101E}]", 0, 1, 0 },
		{ "{drivers: mlx5_core, devices: [], isRdma: false}", 1, 1, 0 },
		{ "{drivers: mlx5}", 0, 0, 0 },
		{ "{pciAddresses: [0000:03:00.0]}", 1, 0, 0 },
		{ "{pciAddresses: 03:0A.1}", 0, 1, 0 },
		{ "{acpiIndexes: 101}", 0, 1, 0 },
		{ "{pfNames: ENS3F0}", 0, 1, 1 },
		{ "{pfNames: ens3f}", 0, 0, 0 },
		{ "{pfNames: 'ens3f0#0,2-5,9'}", 0, 1, 0 },
		{ "{pfNames: ['ens3f0#0-4', 'ens3f0#6-88']}", 0, 0, 1 },
		{ "{rootDevices: '0000:03:00.0#5-7'}", 0, 1, 0 },
		{ "{rootDevices: '0000:03:00.1'}", 0, 0, 0 },
		{ "{pfDevices: 1017}", 0, 1, 0 },
		{ "{pfDevices: 101e}", 0, 0, 0 },
		{ "{linkTypes: ether}", 1, 1, 0 },
		{ "{linkTypes: infiniband}", 0, 0, 0 },
		{ "{pKeys: [0x800A]}", 0, 1, 0 },
		{ "{pKeys: [8001]}", 0, 0, 0 },
		{ "{auxTypes: sf}", 0, 0, 1 },
		{ "{ifNames: second}", 0, 1, 0 },
		{ "{rdmaDevices: mlx5_0}", 1, 0, 0 },
		{ "{isRdma: true}", 1, 1, 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *select = cases[i].select;

		if (selects(select, &pf) != cases[i].pf || selects(select, &vf) != cases[i].vf ||
		    selects(select, &sf) != cases[i].sf)
			fail_msg("wrong match: %s", select);
	}
}

static void ids_mean_what_their_author_meant(void **state)
{
	static const char *const cases[][2] = {
		{ "0x15B3", "15b3" }, { "15b3", "15b3" },     { "8086", "8086" }, { "0x8086", "8086" },
		{ "1017", "1017" },   { "101e", "101e" },     { "1e10", "1e10" }, { "0710", "0710" },
		{ "0x710", "0710" },  { "'0X15b3'", "15b3" }, { "0b03", "0b03" }, { "0000", "0000" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *select = xasprintf("{devices: [%s]}", cases[i][0]);

		if (!selects(select, &(struct selector_subject){ .type = "vf", .device = cases[i][1] }))
			fail_msg("%s does not select %s", select, cases[i][1]);
	}
}

static void a_pf_section_finds_its_pf_before_there_are_vfs(void **state)
{
	static const struct {
		const char *select;
		bool found;
	} cases[] = {
		{ "pfNames: 'ens3f0#4-7'", true },
		{ "rootDevices: 0000:03:00.0, devices: 101e, drivers: vfio-pci", true },
		{ "vendors: 15b3, types: vf", true },
		{ "devices: 1017", true },
		{ "pfDevices: 1017, devices: 101e", true },
		{ "pfDevices: 101d, vendors: 15b3", false },
		{ "pfDevices: 101d, pfNames: ens3f0", false },
		{ "pfNames: ens3f1", false },
		{ "pfNames: ens3f0, vendors: 8086", false },
		{ "pfNames: ens3f0, linkTypes: infiniband", false },
		{ "pfNames: ens3f0, types: sf", false },
		{ "vendors: 15b3, devices: 101c", false },
		{ "types: vf", false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *body = xasprintf(
			"groups: [{name: plain, select: {}}, {name: g, pf: {numVfs: 8}, select: {%s}}]",
			cases[i].select);
		AUTO_CONFIG config = load(body);

		if (node_config_group_for_pf(config, &pf, NULL) !=
		    (cases[i].found ? node_config_group(config, "g") : NULL))
			fail_msg("wrong answer: %s", cases[i].select);
	}
}

static void excluding_a_whole_pf_covers_it_and_its_vfs(void **state)
{
	AUTO_CONFIG whole = load("exclude: {pfNames: ens3f0}");
	AUTO_CONFIG part = load("exclude: [{types: virtual}, {pfNames: 'ens3f0#0-5'}]");

	(void)state;
	assert_true(node_config_excludes(whole, &pf, NULL) && node_config_excludes(whole, &vf, NULL));
	assert_true(node_config_excludes(part, &vf, NULL));
	assert_false(node_config_excludes(part, &pf, NULL) || node_config_excludes(part, &sf, NULL));
}

static void node_selectors_follow_the_labels(void **state)
{
	static const char *const bodies[] = {
		"exclude: [{types: vf, nodeSelector: {a.io/rack: 07, gpu: true}}]",
		GROUP("nodeSelector: {a.io/rack: 07, gpu: true}"),
		"attributes: [{select: {}, set: {x: 1}, nodeSelector: {a.io/rack: 07, gpu: true}}]",
	};
	json_auto_t *labels = json_pack("{ss ss ss}", "a.io/rack", "07", "gpu", "true", "more", "");
	json_auto_t *other = json_pack("{ss}", "a.io/rack", "07");

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bodies) * 2; i++) {
		AUTO_CONFIG config = load(bodies[i / 2]);
		const json_t *has = i % 2 ? labels : other;
		json_auto_t *set = node_config_attributes(config, &vf, has);

		assert_true(node_config_needs_labels(config));
		assert_int_equal(node_config_excludes(config, &vf, has) ||
					 node_config_group_for(config, &vf, has) || json_object_size(set),
				 i % 2);
	}
}

static void every_matching_rule_adds_attributes(void **state)
{
	AUTO_CONFIG config = load(
		"attributes:\n- {select: {}, set: {rail: 0, a.io/rail: '0', fw: 1.10, numaNode: 1}}\n"
		"- {select: {types: vf}, set: {rail: 3, fast: true}}\n- {select: {types: pf}, set: {no: 1}}");
	json_auto_t *set = node_config_attributes(config, &vf, NULL);
	AUTO_FREE char *text = json_dumps(set, JSON_COMPACT);

	(void)state;
	assert_string_equal(text,
			    "{\"a.io/rail\":\"0\",\"fast\":true,\"fw\":\"1.10\",\"numaNode\":1,\"rail\":3}");
}

static void pools_know_their_usable_addresses(void **state)
{
	static const char *const cases[][3] = {
		{ POOL("subnet: 192.0.2.0/24"), "192.0.2.1", "192.0.2.254" },
		{ POOL("subnet: 192.0.2.4/30, gateway: 192.0.2.5"), "192.0.2.5", "192.0.2.6" },
		{ POOL("subnet: 192.0.2.4/31"), "192.0.2.4", "192.0.2.5" },
		{ POOL("subnet: 192.0.2.0/24, range: 192.0.2.10 - 192.0.2.250"), "192.0.2.10",
		  "192.0.2.250" },
		{ POOL("subnet: '2001:DB8::/112', gateway: 'fe80::1'"), "2001:db8::1", "2001:db8::ffff" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CONFIG config = load(cases[i][0]);
		const struct address_pool *pool = node_config_pool(config, "p");
		struct address_text first = ip_text(&pool->first), last = ip_text(&pool->last);

		assert_string_equal(first.text, cases[i][1]);
		assert_string_equal(last.text, cases[i][2]);
		assert_int_equal(pool->has_gateway, strstr(cases[i][0], "gateway") != NULL);
		assert_null(node_config_pool(config, "q"));
	}
}

static void equality_is_of_meaning(void **state)
{
	AUTO_CONFIG clean =
		load("groups: [{name: g, select: [{vendors: ['15b3']}], allow: {vlans: '1-3,7'}}]");
	AUTO_CONFIG loose = load("exclude:\npublish: all\ngroups: {select: {vendors: 0x15B3}, name: g, "
				 "takeFromHost: no, allow: {vlans: [1-3, 7]}}");
	AUTO_CONFIG other =
		load("groups: [{name: g, select: [{vendors: ['15b3']}], allow: {vlans: '1-3,8'}}]");
	AUTO_CONFIG bare = load("");
	AUTO_CONFIG defaults = NULL;
	struct error err;

	(void)state;
	assert_ok(node_config_load(NULL, &defaults, &err), err);
	assert_true(node_config_equal(clean, loose) && node_config_equal(bare, defaults));
	assert_false(node_config_equal(clean, other));
	assert_true(node_config_publishes_all(defaults) && !node_config_needs_labels(defaults));
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "groups:\n- name: g\n  select:\n    pfName: [a]",
		  "f:6: groups[0].select.pfName: unknown key; did you mean pfNames?" },
		{ "groups:\n- name: g\n  selectors: {}",
		  "f:5: groups[0].selectors: unknown key; did you mean select?" },
		{ "groups:\n\n- name: g", "f:5: groups[0].select: missing" },
		{ "zzz: 1", "f:3: zzz: unknown key; the keys here are apiVersion, kind, publish," },
		{ "publish: some", "f:3: publish: \"some\" is not accepted; use all or groups" },
		{ "resourceList: []", "`nicdra import`" },
		{ "groups: [x]", "groups[0]: \"x\" is not accepted; use a mapping with the keys name," },
		{ "groups: [{name: A, select: {}}]", "groups[0].name: \"A\" is not accepted" },
		{ "groups: [{name: g, select: {}}, {name: g, select: {}}]",
		  "groups[1].name: groups[0] is called g too" },
		{ "groups: [{name: g, select: []}]", "select: an empty list is not accepted" },
		{ "groups: [{name: g, select: {}, bundled: true}]", "bundled: needs share" },
		{ "groups: [{name: g, select: {}, takeFromHost: true}]", "every link of the host" },
		{ "exclude: [{isRdma: false}]", "would match every device" },
		{ SELECT("pfNames: []"), "would match every device" },
		{ SELECT("types: vf, pfNames: "), "pfNames: an empty value is not accepted" },
		{ SELECT("vendors: [15b3, 456]"), "vendors[1]: 456 is not accepted; use four hex digits" },
		{ SELECT("vendors: 0x15b33"), "vendors: 0x15b33 is not accepted" },
		{ SELECT("pciAddresses: 0000:03:00.8"), "use a PCI address" },
		{ SELECT("pfNames: 'a#7-2'"), "pfNames: \"a#7-2\" is not accepted" },
		{ SELECT("pfNames: 'a#'"), "is not accepted" },
		{ SELECT("pfNames: 'a#1,,2'"), "is not accepted" },
		{ SELECT("pfNames: [a#0,2-7]"), "pfNames[1]: \"2-7\" is not accepted" },
		{ SELECT("ifNames: 'ens*'"), "exact name" },
		{ SELECT("auxTypes: eth"), "use sf" },
		{ SELECT("ddpProfiles: [x]"), "ddpProfiles: nicdra does not" },
		{ SELECT("vdpaType: vhost"), "vdpaType: nicdra does not" },
		{ SELECT("needVhostNet: true"), "needVhostNet: this key selects nothing" },
		{ SELECT("nodeSelector: {a: b}"), "nodeSelector: unknown key" },
		{ GROUP("nodeSelector: {'a b': c}"), "use a label's key" },
		{ GROUP("namespaces: []"), "at least one" },
		{ GROUP("namespaces: "), "an empty value" },
		{ GROUP("pf: {mtu: '9000'}"),
		  "pf.mtu: \"9000\" is not accepted; use an integer from 68 to 65535, without quotes" },
		{ GROUP("share: {claims: 0}"), "from 1 to 1024" },
		{ GROUP("share: {claims: 1025}"), "from 1 to 1024" },
		{ GROUP("share: {claims: 2}, defaults: {attach: vfio}"),
		  "defaults.attach: vfio needs a device of its own" },
		{ GROUP("resourceName: sriov"), "such as intel.com/sriov" },
		{ GROUP("resourceName: a.io/../b"), "is not accepted" },
		{ GROUP("allow: {vlans: 1-4095}"), "allow.vlans: \"1-4095\" is not accepted; use true, "
						   "false, or numbers and ranges from 0 to 4094" },
		{ GROUP("allow: {vlan: 1}"), "did you mean vlans?" },
		{ GROUP("defaults: {vf: {vlan: 4096}}"), "f:3: groups[0].defaults.vf.vlan: 4096 is not" },
		{ GROUP("defaults: {interface: {pool: q}}"),
		  "defaults.interface.pool: addressPools has no pool called q" },
		{ GROUP("defaults: {interface: {pool: p, mtu: 1000}}") "\n" POOL("subnet: '2001:db8::/64'"),
		  "at least 1280" },
		{ SET("my-rail: 1"), "set.my-rail: this name is not accepted" },
		{ SET("1st: 1"), "this name is not accepted" },
		{ SET("a23456789012345678901234567890123: 1"), "at most 32" },
		{ SET("x: [1]"), "a list is not accepted" },
		{ SET("x: \"a\\nb\""), "no control characters" },
		{ SET("railId: 1, rail_id: 2"), "rail_id: collides with railId" },
		{ SET("pcieRoot: x"), "collides with resource.kubernetes.io/pcieRoot" },
		{ SET("ifName: eth0"), "only nicdra sets it" },
		{ SET("numaNode: '1'"), "use an integer" },
		{ POOL("subnet: 192.0.2.1/24"), "no host bits" },
		{ POOL("subnet: 192.0.2.0"), "give its prefix length" },
		{ POOL("subnet: 224.0.0.0/24"), "only unicast" },
		{ POOL("subnet: 192.0.2.0/24, range: 192.0.2.9-192.0.2.255"), "192.0.2.1-192.0.2.254" },
		{ POOL("subnet: 192.0.2.0/24, range: 192.0.2.9-192.0.2.8"), "a first and a last" },
		{ POOL("subnet: 192.0.2.0/24, range: '2001:db8::1-2001:db8::2'"), "must lie within" },
		{ POOL("subnet: 192.0.2.0/24, gateway: 198.51.100.1"), "gateway: must lie within" },
		{ POOL("subnet: 192.0.2.0/24, range: 192.0.2.1, gateway: 192.0.2.1"), "only the gateway" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(cases[i][0], cases[i][1]);
}

static void a_file_must_say_what_it_is(void **state)
{
	static const char *const cases[][2] = {
		{ "", "f:1: the file is empty" },
		{ "publish: all", "f:1: apiVersion: missing; add \"apiVersion: nic.dra/v1\"" },
		{ "data: {}\napiVersion: v1\nkind: ConfigMap",
		  "f:2: apiVersion: \"v1\" is not accepted; use nic.dra/v1" },
	};
	struct node_config *config = NULL;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(node_config_parse("f", cases[i][0], strlen(cases[i][0]), &config, &err),
				 -EINVAL);
		assert_contains(err.text, cases[i][1]);
	}
}

static void attribute_names_are_counted_across_rules(void **state)
{
	AUTO_FREE char *body = xstrdup("attributes:");

	(void)state;
	for (int i = 0; i < 28; i++)
		text_append(&body, "\n", "- {select: {}, set: {a0: 1, b%d: 1}}", i % 27);
	node_config_unref(load(body));
	text_append(&body, "\n", "- {select: {}, set: {last: 1}}");
	assert_refused(body, "attributes[28].set.last: past the limit of 28");
}

static void a_group_expects_only_what_its_file_says(void **state)
{
	AUTO_CONFIG config = load("groups:\n"
				  "- {name: a, select: {}, expect: {devices: 8, minSpeedMbps: 400000,\n"
				  "   fullPcieWidth: true, maxErrorsPerMinute: 0, switch: leaf0-*}}\n"
				  "- {name: b, select: {}, lldp: true}\n"
				  "- {name: c, select: {}}");
	const struct group *a = node_config_group(config, "a"), *b = node_config_group(config, "b");

	(void)state;
	assert_true(a->expect.devices == 8 && a->expect.min_speed_mbps == 400000);
	assert_true(a->expect.full_pcie_width && a->expect.max_errors_per_minute == 0);
	assert_string_equal(a->expect.switch_name, "leaf0-*");
	assert_true(a->lldp && b->lldp && !node_config_group(config, "c")->lldp);
	assert_false(b->expect.devices || b->expect.min_speed_mbps || b->expect.full_pcie_width);
	assert_true(b->expect.max_errors_per_minute == -1 && !b->expect.switch_name);

	assert_refused(GROUP("expect: {minSpeed: 1}"), "groups[0].expect.minSpeed: unknown key");
	assert_refused(GROUP("expect: {minSpeedMbps: 400G}"), "groups[0].expect.minSpeedMbps: ");
	assert_refused(GROUP("expect: {maxErrorsPerMinute: -1}"), "groups[0].expect.maxErrorsPerMinute: ");
	assert_refused(GROUP("expect: {switch: ''}"), "use a switch's name or a pattern");
	assert_refused(GROUP("expect: {switch: a}, lldp: false"), "lldp: expect.switch needs LLDP");
}

static void a_range_of_guids_must_be_whole_and_large_enough(void **state)
{
	static const char *const cases[][2] = {
		{ "guids: '02:00:00:00:00:00:01:00', numVfs: 1", "is not accepted; use a range of GUIDs" },
		{ "guids: '02:00:00:00:01:00-02:00:00:00:01:ff', numVfs: 1", "is not accepted" },
		{ "guids: '02:00:00:00:00:00:01:00-02:00:00:00:00:00:01:fg', numVfs: 1", "is not accepted" },
		{ "guids: '02:00:00:00:00:00:01:01-02:00:00:00:00:00:01:00', numVfs: 1",
		  "is above the last" },
		{ "guids: '00:00:00:00:00:00:00:00-02:00:00:00:00:00:01:00', numVfs: 1",
		  "stand for no GUID" },
		{ "guids: '02:00:00:00:00:00:01:00-ff:ff:ff:ff:ff:ff:ff:ff', numVfs: 1",
		  "stand for no GUID" },
		{ "guids: '02:00:00:00:00:00:01:00-02:00:00:00:00:00:01:ff'", "needs numVfs" },
		{ "guids: '02:00:00:00:00:00:01:00-02:00:00:00:00:00:01:06', numVfs: 8",
		  "the range has 7 GUIDs, too few for numVfs, 8" },
	};
	AUTO_CONFIG config = load("groups: [{name: g, select: {}, pf: {numVfs: 8,\n"
				  "  guids: 'F2:00:00:00:00:00:00:FF-f2:00:00:00:00:00:01:06'}}]");
	const struct group *group = node_config_group(config, "g");

	(void)state;
	assert_true(group->pf_guids[0] == 0xf2000000000000ff && group->pf_guids[1] == 0xf200000000000106);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *body = xasprintf("groups:\n- name: g\n  select: {}\n  pf: {%s}", cases[i][0]);

		assert_refused(body, "f:6: groups[0].pf.guids: ");
		assert_refused(body, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_group_has_what_its_file_says),
		cmocka_unit_test(selectors_match),
		cmocka_unit_test(ids_mean_what_their_author_meant),
		cmocka_unit_test(a_pf_section_finds_its_pf_before_there_are_vfs),
		cmocka_unit_test(excluding_a_whole_pf_covers_it_and_its_vfs),
		cmocka_unit_test(node_selectors_follow_the_labels),
		cmocka_unit_test(every_matching_rule_adds_attributes),
		cmocka_unit_test(pools_know_their_usable_addresses),
		cmocka_unit_test(equality_is_of_meaning),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(a_group_expects_only_what_its_file_says),
		cmocka_unit_test(a_range_of_guids_must_be_whole_and_large_enough),
		cmocka_unit_test(a_file_must_say_what_it_is),
		cmocka_unit_test(attribute_names_are_counted_across_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
