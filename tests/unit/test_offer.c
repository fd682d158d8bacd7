#include "tests/unit/unit.h"

#include <stdlib.h>

#include "base/text.h"
#include "plugin/model/offer.h"

/* "shared" has three slots, and "vf" is exclusive. */
static struct device_list *two_devices(void)
{
	struct device **devices = xcalloc(2, sizeof(*devices));

	devices[0] = device_new("vf", "a");
	devices[1] = device_new("shared", "b");
	devices[1]->share_claims = 3;
	return device_list_new(devices, 2);
}

/* A taint shows as '!'. */
static void assert_offers(const struct device_list *list, struct cluster_features features, const char *want)
{
	AUTO_FREE struct offer *offers = NULL;
	AUTO_FREE char *names = NULL;
	size_t count = offers_make(list, features, &offers);

	for (size_t i = 0; i < count; i++)
		text_append(&names, " ", "%s%s", offers[i].name, offers[i].tainted ? "!" : "");
	assert_string_equal(names ?: "", want);
}

static void sharing_takes_the_form_that_the_cluster_has(void **state)
{
	AUTO(drop_device_list) struct device_list *list = two_devices();
	const struct cluster_features capacity = { .consumable_capacity = true };
	struct device *shared = list->devices[0];

	(void)state;
	assert_offers(list, (struct cluster_features){ 0 },
		      "shared-share-0 shared-share-1 shared-share-2 vf");
	assert_offers(list, capacity, "shared vf");
	*APPEND(shared->held_slots, shared->held_slot_count) = 1;
	assert_offers(list, capacity, "shared-share-0 shared-share-1 shared-share-2 vf");
}

static void a_bad_device_is_tainted_or_withdrawn_but_never_from_a_claim(void **state)
{
	AUTO(drop_device_list) struct device_list *list = two_devices();
	struct device *shared = list->devices[0], *vf = list->devices[1];

	(void)state;
	shared->cordoned = true;
	vf->unhealthy = xstrdup("no carrier");
	assert_offers(list, (struct cluster_features){ .taints = true, .consumable_capacity = true },
		      "shared! vf!");
	assert_offers(list, (struct cluster_features){ 0 }, "");
	vf->held = shared->held = true;
	*APPEND(shared->held_slots, shared->held_slot_count) = 1;
	assert_offers(list, (struct cluster_features){ 0 }, "shared-share-1 vf");

	AUTO_FREE struct offer *offers = NULL;

	shared->held_slot_count = 0;
	shared->holders = 2;
	offers_make(list, (struct cluster_features){ .consumable_capacity = true }, &offers);
	assert_int_equal(offers[0].claims, 2);
}

static void only_names_that_were_offered_resolve(void **state)
{
	static const char *const others[] = {
		"shared-share-3", "shared-share-01", "shared-share-", "shared-2", "vf-share-0", "-share-0", ""
	};
	AUTO(drop_device_list) struct device_list *list = two_devices();
	int slot;

	(void)state;
	assert_ptr_equal(offer_resolve(list, "shared-share-2", &slot), list->devices[0]);
	assert_int_equal(slot, 2);
	assert_ptr_equal(offer_resolve(list, "vf", &slot), list->devices[1]);
	assert_int_equal(slot, -1);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		assert_null(offer_resolve(list, others[i], &slot));
}

static void a_device_survives_its_record(void **state)
{
	AUTO(drop_device) struct device *device = device_new("vf", "bus/pci/devices/0000:3b:00.2");

	(void)state;
	device_set_string(device, "type", "vf");
	device_set_bool(device, "rdma", false);
	device_set_int(device, "vfIndex", 0);
	device->group = xstrdup("storage");
	device->uplink = xstrdup("pf");
	device->bandwidth_mbps = 10;
	device->uplink_mbps = 100;

	json_auto_t *json = device_to_json(device);
	AUTO(drop_device) struct device *back = device_from_json(json);
	assert_true(device_equal(device, back));
	device_set_int(back, "vfIndex", 1);
	assert_false(device_equal(device, back));
}

static void a_claim_changes_the_offers_only_of_a_closed_or_slotted_device(void **state)
{
	AUTO(drop_device_list) struct device_list *old = two_devices();
	AUTO(drop_device_list) struct device_list *now = two_devices();
	struct device *shared = now->devices[0], *vf = now->devices[1];

	(void)state;
	vf->held = shared->held = true;
	shared->holders = 2;
	assert_true(offers_unchanged(old, now));
	assert_false(offers_unchanged(old, &(struct device_list){ .devices = now->devices, .count = 1 }));

	*APPEND(shared->held_slots, shared->held_slot_count) = 1;
	assert_false(offers_unchanged(old, now));
	shared->held_slot_count = 0;

	vf->cordoned = true;
	assert_false(offers_unchanged(old, now));
	assert_false(offers_unchanged(now, old));
	old->devices[1]->cordoned = true;
	assert_false(offers_unchanged(old, now));
	vf->cordoned = old->devices[1]->cordoned = false;

	shared->unhealthy = xstrdup("down");
	old->devices[0]->unhealthy = xstrdup("down");
	old->devices[0]->held = true;
	assert_false(offers_unchanged(old, now));
	old->devices[0]->holders = 2;
	assert_true(offers_unchanged(old, now));

	device_set_int(vf, "speedMbps", 1);
	assert_false(offers_unchanged(old, now));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sharing_takes_the_form_that_the_cluster_has),
		cmocka_unit_test(a_bad_device_is_tainted_or_withdrawn_but_never_from_a_claim),
		cmocka_unit_test(only_names_that_were_offered_resolve),
		cmocka_unit_test(a_device_survives_its_record),
		cmocka_unit_test(a_claim_changes_the_offers_only_of_a_closed_or_slotted_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
