/* How a neighbour is named, and what time and doubt do to a link's table. */
#include <string.h>

#include "base/text.h"
#include "plugin/lldp/lldp_frame.h"
#include "plugin/lldp/lldp_table.h"
#include "tests/unit/unit.h"

/* clang-format off */
#define HEADER "\x01\x80\xc2\x00\x00\x0e" "\x02\x00\x00\x00\x00\x01" "\x88\xcc"
#define CHASSIS_MAC "\x02\x07\x04" "\x02\x00\x00\x00\x00\xaa"
#define CHASSIS_IP "\x02\x06\x05\x01" "\xc0\x00\x02\x01"
#define PORT_MAC "\x04\x07\x03" "\x02\x00\x00\x00\x00\xbb"
#define PORT_NAME "\x04\x05\x05" "swp1"
#define TTL "\x06\x02\x01\x2c"
#define DESCRIPTION "\x08\x06" "uplink"
#define NAME "\x0a\x06" "leaf0\0"
#define FRAME(tlvs) HEADER tlvs, sizeof(HEADER tlvs) - 1
/* clang-format on */

static void names_come_first_and_addresses_last(void **state)
{
	static const struct {
		const char *frame;
		size_t size;
		const char *name, *port;
	} cases[] = {
		{ FRAME(CHASSIS_MAC PORT_NAME TTL DESCRIPTION NAME "\0\0\xff\xff"), "leaf0", "swp1" },
		{ FRAME(CHASSIS_MAC PORT_MAC TTL DESCRIPTION), "02:00:00:00:00:aa", "uplink" },
		{ FRAME(CHASSIS_IP PORT_MAC TTL), "192.0.2.1", "02:00:00:00:00:bb" },
	};
	struct lldp_neighbour found;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_ok(lldp_frame_read((const uint8_t *)cases[i].frame, cases[i].size, &found, &err), err);
		assert_string_equal(found.name, cases[i].name);
		assert_string_equal(found.port, cases[i].port);
		assert_int_equal(found.ttl, 300);
	}
}

static void hear(struct lldp_table *table, const char *id, const char *name, int ttl, struct lldp_hearing how)
{
	struct lldp_neighbour neighbour = { .port_id = "swp1", .port = "swp1", .ttl = ttl };

	text_copy(neighbour.chassis_id, sizeof(neighbour.chassis_id), id);
	text_copy(neighbour.name, sizeof(neighbour.name), name);
	lldp_table_hear(table, &neighbour, &how);
}

static const char *switch_at(struct lldp_table *table, msec_t now)
{
	lldp_table_expire(table, now);
	return table->count ? lldp_table_switch(table, "leaf*")->name : "";
}

static const struct lldp_hearing believed = { .expected = "leaf*" };
static const struct lldp_hearing doubted = { .expected = "leaf*", .doubted = true };

static void a_doubted_rename_counts_once_the_old_name_has_expired(void **state)
{
	struct lldp_table table = { 0 };

	(void)state;
	hear(&table, "a", "leaf0", 120, believed);
	hear(&table, "a", "leaf0", 1, doubted);
	hear(&table, "a", "spine", UINT16_MAX, doubted);
	assert_string_equal(switch_at(&table, 119999), "leaf0");
	assert_string_equal(switch_at(&table, 120000), "spine");
	assert_string_equal(switch_at(&table, 600000), "");
}

static void a_believed_frame_ends_what_was_said_in_its_name(void **state)
{
	struct lldp_table table = { 0 };

	(void)state;
	hear(&table, "a", "leaf8", 1, doubted);
	hear(&table, "a", "leaf9", 1, doubted);
	assert_string_equal(switch_at(&table, 29000), "leaf8");
	hear(&table, "a", "spine", 120, believed);
	assert_string_equal(switch_at(&table, 0), "spine");
}

static void a_crowd_does_not_keep_the_expected_switch_out(void **state)
{
	struct lldp_table table = { 0 };

	(void)state;
	for (char name[] = "a"; *name <= 'z'; ++*name) {
		hear(&table, name, name, 120, doubted);
		if (*name == 'm')
			hear(&table, "real", "leaf0", 120, doubted);
	}
	assert_string_equal(switch_at(&table, 0), "leaf0");
}

static void only_the_lldpd_that_reported_a_neighbour_withdraws_it(void **state)
{
	struct lldp_table table = { 0 };
	const struct lldp_hearing first = { .reporter = 1 };

	(void)state;
	hear(&table, "a", "leaf0", 120, first);
	lldp_table_end_report(&table, &first);
	lldp_table_end_report(&table, &(struct lldp_hearing){ .reporter = 2 });
	lldp_table_end_report(&table, &(struct lldp_hearing){ .reporter = 1, .doubted = true });
	assert_string_equal(switch_at(&table, 0), "leaf0");
	lldp_table_end_report(&table, &first);
	assert_string_equal(switch_at(&table, 0), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_come_first_and_addresses_last),
		cmocka_unit_test(a_doubted_rename_counts_once_the_old_name_has_expired),
		cmocka_unit_test(a_believed_frame_ends_what_was_said_in_its_name),
		cmocka_unit_test(a_crowd_does_not_keep_the_expected_switch_out),
		cmocka_unit_test(only_the_lldpd_that_reported_a_neighbour_withdraws_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
