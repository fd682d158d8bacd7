/* The expected addresses are from sha256sum, by the formula in docs/claims.md. They must never change. */
#include "base/text.h"
#include "plugin/claims/stable_address.h"
#include "tests/unit/unit.h"

struct example {
	const char *pods[2], *pod_group, *key;
	bool extended;
	const char *mac;
};

static struct record *assigned(const struct example *example, const char *config)
{
	const struct record_host host = { "nic.dra", "node-a", "/sys", "/dev", "/cdi", "/devinfo", "/hook" };
	struct record *record = record_new("/state", &host);
	json_auto_t *published = parse_json("{'name': 'a', 'id': 'class/net/a'}");
	json_auto_t *settings = parse_json(config);

	record->namespace = xstrdup("shop");
	record->alias = xstrdup("net");
	record->pod_group = xstrdup(example->pod_group);
	for (size_t i = 0; i < ARRAY_SIZE(example->pods) && example->pods[i]; i++)
		APPEND(record->pods, record->pod_count)->name = xstrdup(example->pods[i]);
	record_add_device(record, published, settings)->key = xstrdup(example->key ?: "nic-0");
	stable_addresses_assign(record, example->extended);
	return record;
}

static void the_address_follows_from_the_names(void **state)
{
	static const struct example examples[] = {
		{ { "db-0" }, .mac = "9a:d3:ab:75:fc:ec" },
		{ { "db-1" }, .mac = "4e:05:c6:ed:4d:de" },
		{ { "db-0" }, .key = "nic-1", .mac = "0a:98:19:87:92:ea" },
		{ { "db-0" }, .extended = true, .mac = "4a:15:48:b7:ec:c8" },
		{ { "db-0", "db-1" }, .mac = "b6:87:75:a9:64:03" },
		{ .pod_group = "job", .mac = "1a:b9:c7:57:96:68" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
		AUTO(drop_record) struct record *record = assigned(&examples[i], "{'vf': {'mac': 'stable'}}");

		assert_string_equal(record->devices->settings.vf.mac, examples[i].mac);
	}
}

static void a_guid_is_two_bytes_longer_and_a_literal_stays(void **state)
{
	AUTO(drop_record)
	struct record *record = assigned(&(struct example){ .pods = { "db-0" } },
					 "{'vf': {'guid': 'stable', 'mac': '02:00:00:00:00:07'}}");

	(void)state;
	assert_string_equal(record->devices->settings.vf.guid, "9a:d3:ab:75:fc:ec:9d:88");
	assert_string_equal(record->devices->settings.vf.mac, "02:00:00:00:00:07");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_address_follows_from_the_names),
		cmocka_unit_test(a_guid_is_two_bytes_longer_and_a_literal_stays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
