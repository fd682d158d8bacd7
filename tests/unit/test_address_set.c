#include "base/memory.h"
#include "plugin/claims/address_set.h"
#include "tests/unit/unit.h"

#define COUNT 70000

static enum address_membership wanted(unsigned number)
{
	return number % 3 == 0 ? ADDRESS_ABSENT : number % 3 == 1 ? ADDRESS_FLAGGED : ADDRESS_PRESENT;
}

static void each_address_keeps_its_own_state(void **state)
{
	static const char *const starts[] = { "10.0.0.0", "a00::" };
	AUTO(address_set_clear) struct address_set set = { 0 };
	struct ip start, ip;

	(void)state;
	for (size_t family = 0; family < ARRAY_SIZE(starts); family++) {
		assert_int_equal(ip_parse(starts[family], &start), 0);
		for (unsigned i = 0; i < COUNT; i++) {
			ip = ip_add(&start, i);
			assert_int_equal(address_set_get(&set, &ip), ADDRESS_ABSENT);
			assert_int_equal(address_set_put(&set, &ip, ADDRESS_ABSENT), 0);
			assert_int_equal(address_set_put(&set, &ip, ADDRESS_FLAGGED), 1);
		}
		for (unsigned i = 0; i < COUNT; i++) {
			ip = ip_add(&start, i);
			assert_int_equal(address_set_put(&set, &ip, wanted(i)), i % 3 ? 0 : -1);
		}
		for (unsigned i = 0; i < COUNT; i++) {
			ip = ip_add(&start, i);
			assert_int_equal(address_set_get(&set, &ip), wanted(i));
		}
	}
	assert_int_equal(set.count, 2 * (COUNT * 2 / 3));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(each_address_keeps_its_own_state) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
