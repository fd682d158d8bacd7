/* Address pools in the node config: what is refused, their arithmetic, and the choice of a node's piece. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/claims/piece_choice.h"
#include "plugin/config/node_config.h"
#include "plugin/config/node_selector.h"
#include "tests/unit/unit.h"

#define AUTO_CONFIG AUTO(drop_node_config) struct node_config *
#define POOL(fields) "addressPools: [{name: p, " fields "}]"
#define V4(fields) POOL("subnet: 192.0.2.0/24, " fields)
#define PER_NODE(keys) V4("perNode: {" keys "}")
#define TERM(keys) V4("nodeSelector: {nodeSelectorTerms: [{" keys "}]}")
#define TWO(first, second) "addressPools: [{name: p, " first "}, {name: q, " second "}]"
#define GROUP(fields) "groups: [{name: g, select: {types: vf}, " fields "}]\n"
#define DEFAULTS(interface) GROUP("defaults: {interface: {" interface "}}")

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

static struct ip ip_of(const char *text)
{
	struct ip ip;

	assert_int_equal(ip_parse(text, &ip), 0);
	return ip;
}

static void assert_ip(struct address_text got, const char *expected)
{
	assert_string_equal(got.text, expected);
}

static void contradictions_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "addressPools:\n- name: p\n  subnet: 192.0.2.0/24\n  perNode:\n    prefix: 31\n    "
		  "pinned:\n"
		  "      a: 192.0.2.6/31\n      b: 192.0.2.6/31",
		  "f:10: addressPools[0].perNode.pinned.b: 192.0.2.6/31 is pinned to a too" },
		{ POOL("subnet: '2001:db8::/64', perNode: {prefix: 127, pinned: {a: '2001:db8::2/127', b: "
		       "'2001:DB8:0::02/127'}}"),
		  "is pinned to a too" },
		{ PER_NODE("prefix: 23"), "perNode.prefix: a piece of /23 is larger than the subnet" },
		{ PER_NODE("prefix: 28, gateways: 192.0.3.1"),
		  "gateways: 192.0.3.1 lies outside the subnet" },
		{ PER_NODE("prefix: 28, gateways: '2001:db8::1'"), "lies outside the subnet" },
		{ PER_NODE("prefix: 28, gateways: [192.0.2.30, 192.0.2.1, 192.0.2.17]"),
		  "192.0.2.16/28 has two" },
		{ PER_NODE("prefix: 28, excludeIndexes: 3-16"), "count from 0 to 15" },
		{ PER_NODE("prefix: 28, excludeIndexes: 5-3"), "use an index or a range" },
		{ POOL("subnet: '2001:db8::/32', perNode: {prefix: 126, gatewayIndex: 1, excludeIndexes: [2, "
		       "3]}"),
		  "leaves a piece no address" },
		{ V4("nodeSelector: {nodeSelectorTerms: []}"), "at least one" },
		{ V4("nodeSelector: {nodeSelectorTerms: [{}], rack: a}"), "rack: unknown key" },
		{ TERM("matchExpressions: [{key: a, operator: In}]"), "values: In needs at least one" },
		{ TERM("matchExpressions: [{key: a, operator: Exists, values: [b]}]"), "Exists takes none" },
		{ TERM("matchExpressions: [{key: a, operator: Gt, values: [b]}]"), "Gt needs one integer" },
		{ TERM("matchExpressions: [{key: /name, operator: Exists}]"), "use a label's key" },
		{ TERM("matchFields: [{key: spec.x, operator: In, values: [b]}]"), "use metadata.name" },
		{ PER_NODE("prefix: 33"), "at most 32" },
		{ PER_NODE("prefix: 0"), "an integer from 1 to 128" },
		{ PER_NODE(""), "perNode.prefix: missing" },
		{ V4("perNode: null"), "perNode: an empty value is not accepted" },
		{ PER_NODE("prefix: 31, pinned: {a: 192.0.3.0/31}"), "pinned.a: 192.0.3.0/31 lies outside" },
		{ PER_NODE("prefix: 31, pinned: {a: '2001:db8::/31'}"), "lies outside" },
		{ PER_NODE("prefix: 31, pinned: {a: 192.0.2.7/31}"), "the one around it is 192.0.2.6/31" },
		{ PER_NODE("prefix: 31, pinned: {a: 192.0.2.4/30}"), "is not a /31" },
		{ PER_NODE("prefix: 31, pinned: {a: 192.0.2.4}"), "is not a /31" },
		{ PER_NODE("prefix: 31, pinned: {a: soon}"), "use a piece of the subnet" },
		{ PER_NODE("prefix: 31, pinned: {A_: 192.0.2.4/31}"), "the name of a Node" },
		{ V4("exclude: 192.0.2.5, perNode: {prefix: 31, gatewayIndex: 0, pinned: {a: 192.0.2.4/31}}"),
		  "leaves 192.0.2.4/31 no address" },
		{ PER_NODE("prefix: 31, gatewayIndex: 2"), "gatewayIndex: lies outside a piece of /31" },
		{ PER_NODE("prefix: 32, gatewayIndex: 0"), "no address for a pod" },
		{ PER_NODE("prefix: 30, gatewayIndex: 3"), "is the broadcast address" },
		{ PER_NODE("prefix: 30, gatewayIndex: -1"), "an integer from 0" },
		{ V4("gateway: 192.0.2.1, perNode: {prefix: 30}"), "gateway: with perNode" },
		{ V4("routes: [10.0.0.0/8]"), "routes: these lead through the pool's gateway; add gateway" },
		{ V4("routes: [10.0.0.0/8], perNode: {prefix: 30}"), "add perNode.gatewayIndex" },
		{ V4("gateway: 192.0.2.1, routes: [10.0.0.0/8, '::/0']"),
		  "routes[1]: ::/0 is not of the family" },
		{ V4("gateway: 192.0.2.1, routes: [10.0.0.0/8, 10.0.0.0/8]"), "twice" },
		{ V4("exclude: [192.0.2.1, 192.0.3.1]"), "exclude[1]: must lie within the subnet" },
		{ V4("exclude: 192.0.2.9-192.0.2.1"), "use an address, a range" },
		{ V4("exclude: 192.0.2.1/30"), "no host bits" },
		{ V4("exclude: [192.0.2.0/25, 192.0.2.128-192.0.2.254]"),
		  "exclude: leaves the pool no address" },
		{ V4("exclude: 192.0.2.0/24, perNode: {prefix: 31}"), "leaves the pool no address" },
		{ V4("namespaces: []"), "at least one entry" },
		{ TWO("subnet: 192.0.2.0/24, perNode: {prefix: 31}",
		      "subnet: 192.0.2.128/25, perNode: {prefix: 28}"),
		  "addressPools[1].subnet: pool p has 192.0.2.128 too" },
		{ TWO("subnet: 192.0.2.64/26", "subnet: 192.0.2.0/24, perNode: {prefix: 28}"),
		  "has 192.0.2.65 too" },
		{ TWO("subnet: 192.0.2.0/24, exclude: 192.0.2.0/29, perNode: {prefix: 28}",
		      "subnet: 192.0.2.0/29"),
		  "has 192.0.2.1 too" },
		{ DEFAULTS("pool: [p, q]") V4(""), "interface.pool: addressPools has no pool called q" },
		{ DEFAULTS("vlans: [{id: 5, pool: q}]"), "vlans[0].pool: addressPools has no pool called q" },
		{ GROUP("allow: {pools: [p, q]}") V4(""), "allow.pools: addressPools has no pool called q" },
		{ DEFAULTS("mtu: 1000, vlans: [{id: 5, pool: p}]") POOL("subnet: '2001:db8::/64'"),
		  "at least 1280" },
		{ DEFAULTS("pool: p, dhcp: true") V4(""),
		  "dhcp: gives the link its IPv4 address, and so does" },
		{ DEFAULTS("pool: p, byOrdinal: true") PER_NODE("prefix: 28"), "pool p is perNode" },
		{ DEFAULTS("pool: p, routes: [{destination: 10.0.0.0/8, gateway: pool}]") V4(""),
		  "routes[0].gateway: the link has no IPv4 pool with a gateway" },
		{ DEFAULTS("pool: p, routes: [{destination: '::/0', gateway: pool}]")
			  V4("gateway: 192.0.2.1"),
		  "no IPv6 pool" },
		{ GROUP("namespaces: a, defaults: {interface: {pool: p}}") V4("namespaces: b"),
		  "none of the group's namespaces" },
		{ GROUP("nodeSelector: {rack: a}, defaults: {interface: {pool: p}}")
			  V4("nodeSelector: {rack: b}"),
		  "none of the group's nodes" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CONFIG config = NULL;
		struct error err;

		if (parse(cases[i][0], &config, &err) == 0)
			fail_msg("accepted: %s", cases[i][0]);
		assert_contains(err.text, cases[i][1]);
	}
}

static void what_does_not_contradict_is_accepted(void **state)
{
	static const char *const cases[] = {
		TWO("subnet: 192.0.2.0/24", "subnet: 192.0.2.0/25"),
		TWO("subnet: 192.0.2.0/24, exclude: 192.0.2.0/28, perNode: {prefix: 28}",
		    "subnet: 192.0.2.0/28"),
		TWO("subnet: 192.0.2.0/24, perNode: {prefix: 32}",
		    "subnet: '2001:db8::/32', perNode: {prefix: 128}"),
		TWO("subnet: '2001:db8::/32', perNode: {prefix: 64}",
		    "subnet: 192.0.2.0/24, perNode: {prefix: 24}"),
		DEFAULTS("pool: p, dhcp: true") POOL("subnet: '2001:db8::/64'"),
		DEFAULTS("dhcp: true, vlans: [{id: 5, pool: p}]") V4(""),
		DEFAULTS("routes: [{destination: 10.0.0.0/8, gateway: pool}]"),
		DEFAULTS("pool: p, routes: [{destination: 10.0.0.0/8, gateway: pool}]")
			PER_NODE("prefix: 31, gatewayIndex: 0"),
		GROUP("allow: {pools: true}"),
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		node_config_unref(load(cases[i]));
}

static char *usable_addresses(const struct address_pool *pool)
{
	char *all = NULL;
	struct ip ip, next, from = pool->subnet;
	uint64_t index = 0;

	for (; address_pool_at(pool, index, &ip); index++) {
		assert_true(address_pool_next(pool, &from, &next) && ip_compare(&next, &ip) == 0);
		assert_true(address_pool_has(pool, &ip));
		from = ip_add(&ip, 1);
		text_append(&all, " ", "%d", ip.bytes[ip_size(&ip) - 1]);
	}
	assert_false(address_pool_next(pool, &from, &next));
	assert_int_equal(address_pool_size(pool), index);
	return all;
}

static void exclusions_and_the_gateway_are_counted_past(void **state)
{
	static const char *const cases[][2] = {
		{ POOL("subnet: 192.0.2.0/28, gateway: 192.0.2.5, exclude: [192.0.2.9-192.0.2.10, "
		       "192.0.2.0/31, "
		       "192.0.2.8/30, 192.0.2.12]"),
		  "2 3 4 6 7 13 14" },
		{ POOL("subnet: 192.0.2.0/29, gateway: 192.0.2.2, exclude: 192.0.2.2-192.0.2.3"), "1 4 5 6" },
		{ POOL("subnet: 192.0.2.0/29, gateway: 192.0.2.6, range: 192.0.2.2-192.0.2.4"), "2 3 4" },
		{ POOL("subnet: '2001:db8::/32', gateway: 'fe80::1', exclude: "
		       "'2001:db8::3-2001:db8:ffff:ffff:ffff:ffff:ffff:fffe'"),
		  "1 2 255" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CONFIG config = load(cases[i][0]);
		AUTO_FREE char *all = usable_addresses(node_config_pool(config, "p"));

		assert_string_equal(all, cases[i][1]);
	}
}

static void a_piece_has_its_own_addresses_and_gateway(void **state)
{
	static const char *const cases[][4] = {
		{ PER_NODE("prefix: 31, gatewayIndex: 0"), "192.0.2.254/31", "255", "192.0.2.254" },
		{ PER_NODE("prefix: 31, gatewayIndex: 1"), "192.0.2.0/31", "0", "192.0.2.1" },
		{ PER_NODE("prefix: 31"), "192.0.2.6/31", "6 7" },
		{ PER_NODE("prefix: 32"), "192.0.2.6/32", "6" },
		{ V4("exclude: 192.0.2.12, perNode: {prefix: 29, gatewayIndex: 1}"), "192.0.2.8/29",
		  "10 11 13 14", "192.0.2.9" },
		{ POOL("subnet: '2001:db8::/32', perNode: {prefix: 127, gatewayIndex: 1}"),
		  "2001:db8:9::/127", "0", "2001:db8:9::1" },
		{ POOL("subnet: '2001:db8::/32', perNode: {prefix: 126, gatewayIndex: 1}"), "2001:db8::4/126",
		  "6 7", "2001:db8::5" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CONFIG config = load(cases[i][0]);
		struct ip piece = ip_of(cases[i][1]), first;
		struct address_pool view = address_pool_piece(node_config_pool(config, "p"), &piece);
		AUTO_FREE char *all = usable_addresses(&view);

		assert_string_equal(all, cases[i][2]);
		assert_true(address_pool_at(&view, 0, &first));
		assert_null(node_config_pool_with_gateway(config, &first));
		assert_int_equal(view.has_gateway, cases[i][3] != NULL);
		if (!view.has_gateway)
			continue;
		assert_ip(ip_text(&view.gateway), cases[i][3]);
		assert_non_null(node_config_pool_with_gateway(config, &view.gateway));
	}
}

static void pieces_are_counted_and_numbered(void **state)
{
	AUTO_CONFIG config =
		load(TWO("subnet: 172.16.0.0/15, range: 172.16.0.255-172.17.0.0, perNode: {prefix: 31}",
			 "subnet: '2001:db8::/32', perNode: {prefix: 127}"));
	const struct address_pool *small = node_config_pool(config, "p"),
				  *huge = node_config_pool(config, "q");
	struct ip last = address_pool_piece_at(small, 32641),
		  far = address_pool_piece_at(huge, POOL_COUNT_MAX - 1);

	(void)state;
	assert_int_equal(address_pool_piece_count(small), 32642);
	assert_ip(ip_cidr(&last), "172.17.0.0/31");
	assert_int_equal(address_pool_piece_count(huge), POOL_COUNT_MAX);
	assert_ip(ip_cidr(&far), "2001:db8::1:ffff:ffff:fffe/127");
}

/* An address if it has no prefix length. */
static void hold(struct piece_scene *scene, const char *node, const char *text, bool node_exists)
{
	*APPEND(scene->others.items, scene->others.count) =
		(struct holding){ ip_of(text), xstrdup(node),
				  .object = strchr(text, '/') ? json_object() : NULL };
	if (node_exists)
		json_object_set_new(scene->nodes, node, json_object());
}

/* Whatever the attempt. NULL: there is no piece left. */
static void assert_choice(const struct piece_scene *scene, const struct node_config *config,
			  const char *expected)
{
	for (unsigned attempt = 0; attempt < 20; attempt++) {
		struct error err;
		struct ip piece;
		int rc = piece_choose(scene, node_config_pool(config, "p"), attempt, &piece, &err);

		assert_int_equal(rc, expected ? 0 : -EADDRNOTAVAIL);
		if (expected)
			assert_ip(ip_cidr(&piece), expected);
	}
}

static void the_choice_leaves_others_theirs(void **state)
{
	AUTO_CONFIG config =
		load(V4("exclude: [192.0.2.2-192.0.2.14, 192.0.2.160-192.0.2.255], perNode: {prefix: "
			"28, gatewayIndex: 1, pinned: {a: 192.0.2.16/28}}"));
	AUTO(piece_scene_clear) struct piece_scene scene = { "me", .nodes = json_object() };

	(void)state;
	hold(&scene, "wider", "192.0.2.32/27", true);
	hold(&scene, "narrower", "192.0.2.78/31", true);
	hold(&scene, "flat", "192.0.2.85", true);
	json_object_set_new(scene.nodes, "annotated", json_pack("{ss}", "p", "192.0.2.96/28"));
	hold(&scene, "gone-busy", "192.0.2.112/28", false);
	hold(&scene, "gone-busy", "192.0.2.114", false);
	hold(&scene, "gone-idle", "192.0.2.128/28", false);
	assert_choice(&scene, config, "192.0.2.144/28");
	hold(&scene, "last", "192.0.2.144/28", true);
	assert_choice(&scene, config, "192.0.2.128/28");
	json_object_set_new(scene.nodes, "gone-idle", json_object());
	assert_choice(&scene, config, NULL);
}

static void a_choice_jumps_over_huge_obstacles(void **state)
{
	AUTO_CONFIG config = load(POOL("subnet: '2001:db8::/32', perNode: {prefix: 127}, exclude: "
				       "'2001:db8:8000::-2001:db8:ffff:ffff:ffff:ffff:ffff:fffd'"));
	AUTO(piece_scene_clear) struct piece_scene scene = { "me", .nodes = json_object() };

	(void)state;
	hold(&scene, "wider", "2001:db8::/33", true);
	assert_choice(&scene, config, "2001:db8:ffff:ffff:ffff:ffff:ffff:fffe/127");
}

static void pieces_of_deleted_nodes_do_not_pile_up(void **state)
{
	AUTO_CONFIG config = load(POOL("subnet: 10.0.0.0/8, perNode: {prefix: 24}"));
	AUTO(piece_scene_clear) struct piece_scene scene = { "me", .nodes = json_object() };
	struct ip old = ip_of("10.0.0.0/16"), piece;
	struct error err;

	(void)state;
	for (int i = 0; i < 200; i++) {
		AUTO_FREE char *text = xasprintf("10.0.%d.0/24", i);

		hold(&scene, "gone", text, false);
		assert_ok(piece_choose(&scene, node_config_pool(config, "p"), 0, &piece, &err), err);
		assert_int_equal(ip_contains(&old, &piece), i >= 128);
	}
}

static void thousands_of_nodes_can_be_pinned(void **state)
{
	AUTO_FREE char *pinned = NULL;
	AUTO(piece_scene_clear) struct piece_scene scene = { "me", .nodes = json_object() };

	(void)state;
	for (int i = 0; i < 8191; i++)
		text_append(&pinned, ", ", "n%d: 10.0.%d.%d/31", i, i / 128, i % 128 * 2);

	AUTO_FREE char *body =
		xasprintf(POOL("subnet: 10.0.0.0/18, perNode: {prefix: 31, pinned: {%s}}"), pinned);
	AUTO_CONFIG config = load(body);

	assert_choice(&scene, config, "10.0.63.254/31");
}

static void terms_select_nodes_as_in_kubernetes(void **state)
{
	static const struct {
		const char *body;
		bool matches;
	} cases[] = {
		{ TERM("matchExpressions: [{key: rack, operator: In, values: [b, a]}]"), true },
		{ TERM("matchExpressions: [{key: rack, operator: NotIn, values: [a]}]"), false },
		{ TERM("matchExpressions: [{key: row, operator: NotIn, values: [a]}]"), true },
		{ TERM("matchExpressions: [{key: rack, operator: Exists}, {key: row, operator: Exists}]"),
		  false },
		{ TERM("matchExpressions: [{key: row, operator: DoesNotExist}]"), true },
		{ TERM("matchExpressions: [{key: gpus, operator: Gt, values: [7]}]"), true },
		{ TERM("matchExpressions: [{key: gpus, operator: Lt, values: [8]}]"), false },
		{ TERM("matchFields: [{key: metadata.name, operator: In, values: [m, n]}]"), true },
		{ TERM("matchFields: [{key: metadata.name, operator: NotIn, values: [n]}]"), false },
		{ TERM(""), false },
		{ TERM("}, {matchExpressions: [{key: rack, operator: Exists}]"), true },
		{ V4("nodeSelector: {nodeSelectorTerms: a}"), false },
		{ GROUP("nodeSelector: {nodeSelectorTerms: [{}]}, defaults: {interface: {pool: p}}")
			  TERM("matchExpressions: [{key: rack, operator: Exists}]"),
		  true },
	};
	json_auto_t *node =
		json_pack("{s{ss s{ss ss}}}", "metadata", "name", "n", "labels", "rack", "a", "gpus", "8");
	json_auto_t *labels = node_selector_labels(node);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CONFIG config = load(cases[i].body);

		assert_true(node_config_needs_labels(config));
		assert_false(address_pool_is_for_node(node_config_pool(config, "p"), NULL));
		if (address_pool_is_for_node(node_config_pool(config, "p"), labels) != cases[i].matches)
			fail_msg("%s", cases[i].body);
	}
}

static void a_piece_may_have_its_own_gateway_and_lacks_the_excluded_indexes(void **state)
{
	static const char *const cases[][3] = {
		{ "192.0.2.0/29", "192.0.2.1", "192.0.2.4 192.0.2.5" },
		{ "192.0.2.8/29", "192.0.2.13", "192.0.2.9 192.0.2.12" },
		{ "192.0.2.16/29", "192.0.2.17", "192.0.2.21" },
	};
	AUTO_CONFIG config = load(V4("exclude: 192.0.2.20, perNode: {prefix: 29, gatewayIndex: 1, gateways: "
				     "192.0.2.13, excludeIndexes: [6, 2-3]}"));
	const struct address_pool *pool = node_config_pool(config, "p");

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct ip piece = ip_of(cases[i][0]), ip;
		struct address_pool view = address_pool_piece(pool, &piece);
		AUTO_FREE char *all = NULL;

		assert_ip(ip_text(&view.gateway), cases[i][1]);
		assert_true(address_pool_has_gateway_at(pool, &view.gateway));
		for (uint64_t index = 0; address_pool_at(&view, index, &ip); index++) {
			assert_true(address_pool_has(pool, &ip) && !address_pool_has_gateway_at(pool, &ip));
			text_append(&all, " ", "%s", ip_text(&ip).text);
		}
		assert_string_equal(all, cases[i][2]);
		ip = ip_add(&piece, 3);
		assert_false(address_pool_has(pool, &ip) || address_pool_has(&view, &ip));
	}
}

static void a_clash_is_found_among_thousands_of_pools(void **state)
{
	AUTO_FREE char *pools = NULL;
	struct node_config *none = NULL;
	struct error err;

	(void)state;
	for (int i = 0; i < 5000; i++)
		text_append(&pools, "\n", "- {name: p%d, subnet: 10.%d.%d.0/24%s}", i, i % 250, i / 250,
			    i % 2 ? ", perNode: {prefix: 28}" : "");

	AUTO_FREE char *body = xasprintf("addressPools:\n%s", pools);
	AUTO_FREE char *more =
		xasprintf("%s\n- {name: wide, subnet: 10.0.0.0/8, range: 10.200.0.1-10.201.0.9}", body);
	AUTO_CONFIG config = load(body);

	assert_non_null(node_config_pool(config, "p4999"));
	assert_int_equal(parse(more, &none, &err), -EINVAL);
	assert_non_null(strstr(err.text, "addressPools[5000].subnet: pool p201 has 10.201.0.0 too"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(contradictions_are_named),
		cmocka_unit_test(what_does_not_contradict_is_accepted),
		cmocka_unit_test(exclusions_and_the_gateway_are_counted_past),
		cmocka_unit_test(a_piece_has_its_own_addresses_and_gateway),
		cmocka_unit_test(pieces_are_counted_and_numbered),
		cmocka_unit_test(the_choice_leaves_others_theirs),
		cmocka_unit_test(a_choice_jumps_over_huge_obstacles),
		cmocka_unit_test(pieces_of_deleted_nodes_do_not_pile_up),
		cmocka_unit_test(thousands_of_nodes_can_be_pinned),
		cmocka_unit_test(terms_select_nodes_as_in_kubernetes),
		cmocka_unit_test(a_piece_may_have_its_own_gateway_and_lacks_the_excluded_indexes),
		cmocka_unit_test(a_clash_is_found_among_thousands_of_pools),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
