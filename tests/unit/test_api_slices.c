/* The form of slices in each version, and their layout, with the rules of 1.35 to 1.37. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/layout.h"
#include "tests/unit/unit.h"

#define MOST 128
#define APART (SLICE_COUNTERS | SLICE_COUNTERS_APART)

/* The slices that a server would hold. */
struct cluster {
	struct slice_form form;
	json_t *objects[MOST];
	struct slice slices[MOST];
	size_t count;
	int64_t generation;
};

static struct cluster cluster_new(const char *version, unsigned features)
{
	return (struct cluster){ .form = { resource_version_named(version), "nic.dra", "n", features,
					   NULL } };
}

static void cluster_remove(struct cluster *cluster, size_t i)
{
	slice_clear(&cluster->slices[i]);
	json_decref(cluster->objects[i]);
	cluster->slices[i] = cluster->slices[--cluster->count];
	cluster->objects[i] = cluster->objects[cluster->count];
}

static void cluster_clear(struct cluster *cluster)
{
	while (cluster->count)
		cluster_remove(cluster, 0);
}

/* The number of devices in the newest generation, in which none may appear twice. */
static size_t count_devices(const struct cluster *cluster)
{
	json_auto_t *seen = json_object();
	json_t *name;
	size_t at;

	for (size_t i = 0; i < cluster->count; i++) {
		if (cluster->slices[i].generation != cluster->generation)
			continue;
		assert_true(json_array_size(cluster->slices[i].devices) <= 64);
		json_array_foreach(cluster->slices[i].devices, at, name) {
			assert_null(json_object_get(seen, json_string_value(name)));
			json_object_set_new(seen, json_string_value(name), json_true());
		}
	}
	return json_object_size(seen);
}

static void cluster_write(struct cluster *cluster, const struct layout *layout,
			  const struct planned_slice *planned, size_t at)
{
	static int serial;
	json_t *object = slice_render(&cluster->form, &planned->content, layout->generation, layout->count);

	json_object_set_new(json_at(object, "metadata"), "name",
			    planned->current ? json_string(planned->current->name)
					     : json_sprintf("%09d", serial++));
	if (planned->current) {
		slice_clear(&cluster->slices[at]);
		json_decref(cluster->objects[at]);
	}
	cluster->objects[at] = object;
	slice_read(object, &cluster->slices[at]);
	cluster->generation = layout->generation;
	count_devices(cluster);
}

/* Carries out the layout for these devices, but fails after limit writes. Returns the number of writes. */
static int publish_some(struct cluster *cluster, const struct device_list *list, int limit)
{
	unsigned bits = cluster->form.features;
	struct cluster_features features = { bits & SLICE_TAINTS, bits & SLICE_CAPACITY,
					     bits & SLICE_COUNTERS };
	AUTO_FREE struct offer *offers = NULL;
	size_t count = offers_make(list, features, &offers);
	struct layout layout =
		layout_make(&cluster->form, offers, count, cluster->slices, cluster->count, false);
	bool kept[MOST] = { false };
	int writes = 0;

	for (size_t i = 0; i < layout.count && writes < limit; i++) {
		const struct slice *current = layout.slices[i].current;
		size_t at = current ? (size_t)(current - cluster->slices) : cluster->count++;

		kept[at] = true;
		if (!current || layout.slices[i].differs || current->generation != layout.generation) {
			cluster_write(cluster, &layout, &layout.slices[i], at);
			writes++;
		}
	}
	for (size_t i = cluster->count; i-- > 0 && writes < limit;) {
		if (!kept[i]) {
			cluster_remove(cluster, i);
			writes++;
		}
	}
	if (writes < limit) {
		assert_int_equal(count_devices(cluster), count);
		for (size_t i = 0; i < cluster->count; i++)
			assert_int_equal(cluster->slices[i].slice_count, cluster->count);
	}
	free(layout.slices);
	return writes;
}

static int publish(struct cluster *cluster, const struct device_list *list)
{
	return publish_some(cluster, list, 2 * MOST);
}

/* With per_uplink, each has 2.5 Gb/s of a 100 Gb/s link. */
static struct device_list *make_vfs(size_t count, size_t per_uplink)
{
	struct device **devices = xcalloc(count + 1, sizeof(*devices));

	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *name = xasprintf("vf-%04zu", i);

		devices[i] = device_new(name, name);
		device_set_bool(devices[i], "rdma", false);
		device_set_int(devices[i], "vfIndex", (int64_t)i);
		if (per_uplink) {
			devices[i]->uplink = xasprintf("pf-%zu", i / per_uplink);
			devices[i]->bandwidth_mbps = 2500;
			devices[i]->uplink_mbps = 100000;
		}
	}
	return device_list_new(devices, count);
}

static json_t *first_of(const struct cluster *cluster, size_t slice, const char *path)
{
	return json_array_get(json_at(cluster->objects[slice], path), 0);
}

static void assert_json(const json_t *value, const char *wanted)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);

	for (char *quote = text; (quote = strchr(quote, '"'));)
		*quote = '\'';
	assert_string_equal(text, wanted);
}

#define ATTRIBUTES "'attributes':{'rdma':{'bool':false},'vfIndex':{'int':0}}"

static void a_device_in_every_version(void **state)
{
	static const char *const cases[][2] = {
		{ "v1alpha3",
		  "{'basic':{" ATTRIBUTES ",'capacity':{'bandwidth':'2500M'}},'name':'vf-0000'}" },
		{ "v1beta1",
		  "{'basic':{" ATTRIBUTES ",'capacity':{'bandwidth':{'value':'2500M'}}},'name':'vf-0000'}" },
		{ "v1beta2", "{" ATTRIBUTES ",'capacity':{'bandwidth':{'value':'2500M'}},'name':'vf-0000'}" },
		{ "v1", "{" ATTRIBUTES ",'capacity':{'bandwidth':{'value':'2500M'}},'name':'vf-0000'}" },
	};
	AUTO(drop_device_list) struct device_list *list = make_vfs(1, 1);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(cluster_clear) struct cluster cluster = cluster_new(cases[i][0], 0);

		assert_int_equal(publish(&cluster, list), 1);
		assert_json(first_of(&cluster, 0, "spec.devices"), cases[i][1]);
		assert_true(text_ends_with(json_text_at(cluster.objects[0], "apiVersion"), cases[i][0]));
		assert_int_equal(publish(&cluster, list), 0);
	}
}

static void a_shared_nic_is_a_capacity_or_slots(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(1, 1);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", SLICE_CAPACITY | APART);

	(void)state;
	list->devices[0]->share_claims = 1000;
	publish(&cluster, list);
	assert_json(first_of(&cluster, 0, "spec.devices"),
		    "{'allowMultipleAllocations':true," ATTRIBUTES ",'capacity':{"
		    "'bandwidth':{'requestPolicy':{'default':'0','validRange':{'min':'0'}},'value':'2500M'},"
		    "'claims':{'requestPolicy':{'default':'1','validRange':{'min':'1'}},'value':'1k'}},'name'"
		    ":'vf-0000'}");

	cluster_clear(&cluster);
	cluster.form.features = 0;
	publish(&cluster, list);
	assert_int_equal(count_devices(&cluster), 1000);
	assert_json(first_of(&cluster, 0, "spec.devices"), "{" ATTRIBUTES ",'name':'vf-0000-share-0'}");
}

static void a_taint_keeps_its_time(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(1, 0);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", SLICE_TAINTS);
	json_auto_t *times = json_pack("{ss}", "vf-0000/nic.dra/cordon:NoSchedule", "then");

	(void)state;
	list->devices[0]->cordoned = true;
	publish(&cluster, list);
	cluster.form.taint_times = times;
	assert_int_equal(publish(&cluster, list), 0);

	list->devices[0]->unhealthy = xstrdup("no carrier");
	assert_int_equal(publish(&cluster, list), 1);
	assert_json(json_at(first_of(&cluster, 0, "spec.devices"), "taints"),
		    "[{'effect':'NoSchedule','key':'nic.dra/unhealthy'},"
		    "{'effect':'NoSchedule','key':'nic.dra/cordon','timeAdded':'then'}]");
	assert_true(json_equal(cluster.slices[0].taint_times, times));
}

static bool has_same_digest(const struct cluster *cluster)
{
	AUTO(slice_clear) struct slice slice;

	slice_read(cluster->objects[0], &slice);
	return slice.digest == cluster->slices[0].digest;
}

static void order_and_defaults_are_no_change_but_values_are(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(2, 0);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", 0);

	(void)state;
	publish(&cluster, list);

	json_t *devices = json_at(cluster.objects[0], "spec.devices"), *first = json_array_get(devices, 0);
	json_array_append(devices, first);
	json_array_remove(devices, 0);
	json_object_update_new(first, json_pack("{sb sn s[]}", "bindsToNode", 0, "capacity", "taints"));
	assert_true(has_same_digest(&cluster));

	json_t *zero = json_at(first, "attributes.vfIndex");
	json_t *one = json_at(json_array_get(devices, 0), "attributes.vfIndex");
	json_integer_set(json_at(zero, "int"), 1);
	json_integer_set(json_at(one, "int"), 0);
	assert_false(has_same_digest(&cluster));
	json_integer_set(json_at(zero, "int"), 0);
	json_integer_set(json_at(one, "int"), 1);
	json_object_del(json_at(first, "attributes"), "rdma");
	assert_false(has_same_digest(&cluster));
}

static void small_changes_take_one_write_and_no_new_generation(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(1024, 0);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", 0);

	(void)state;
	assert_int_equal(publish(&cluster, list), 16);
	list->devices[3]->cordoned = true;
	assert_int_equal(publish(&cluster, list), 1);
	cluster_remove(&cluster, 7);
	assert_int_equal(publish(&cluster, list), 1);
	list->devices[3]->cordoned = false;
	assert_int_equal(publish(&cluster, list), 1);
	device_set_int(list->devices[1000], "speedMbps", 1);
	assert_int_equal(publish(&cluster, list), 1);
	assert_int_equal(cluster.generation, 1);
}

static void before_1_35_counters_sit_with_their_devices(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(80 + 40, 80);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", SLICE_COUNTERS);

	(void)state;
	assert_int_equal(publish(&cluster, list), 3);
	assert_json(json_at(cluster.objects[0], "spec.sharedCounters"),
		    "[{'counters':{'bandwidth':{'value':'80G'}},'name':'pf-0'}]");
	assert_json(json_at(cluster.objects[1], "spec.sharedCounters"),
		    "[{'counters':{'bandwidth':{'value':'20G'}},'name':'pf-0'}]");
	assert_json(json_at(cluster.objects[2], "spec.sharedCounters"),
		    "[{'counters':{'bandwidth':{'value':'100G'}},'name':'pf-1'}]");
	assert_json(json_at(first_of(&cluster, 2, "spec.devices"), "consumesCounters"),
		    "[{'counterSet':'pf-1','counters':{'bandwidth':{'value':'2500M'}}}]");
}

static void from_1_35_counters_have_slices_of_their_own(void **state)
{
	AUTO(drop_device_list) struct device_list *list = make_vfs(9 * 70, 70);
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", SLICE_COUNTERS);
	json_auto_t *sets = json_object();

	(void)state;
	publish(&cluster, list);
	cluster.form.features = APART;
	publish(&cluster, list);
	assert_int_equal(cluster.count, 9 * 2 + 2);
	for (size_t i = 0; i < cluster.count; i++) {
		json_t *own = json_at(cluster.objects[i], "spec.sharedCounters"), *set;
		size_t at;

		assert_true(json_array_size(own) <= 8);
		assert_int_equal(own != NULL, json_at(cluster.objects[i], "spec.devices") == NULL);
		json_array_foreach(own, at, set) {
			assert_null(json_object_get(sets, json_text_at(set, "name")));
			assert_string_equal(json_text_at(set, "counters.bandwidth.value"), "100G");
			json_object_set(sets, json_text_at(set, "name"), set);
		}
	}
	assert_int_equal(json_object_size(sets), 9);
	assert_int_equal(publish(&cluster, list), 0);
}

static void no_history_shows_a_device_twice_or_fails_to_settle(void **state)
{
	static const unsigned forms[] = { 0, SLICE_COUNTERS, APART };
	AUTO(cluster_clear) struct cluster cluster = cluster_new("v1", 0);
	unsigned short seed[3] = { 1, 2, 3 };

	(void)state;
	for (int round = 0; round < 150; round++) {
		size_t count = nrand48(seed) % 200, per_uplink = 20 + nrand48(seed) % 80;
		AUTO(drop_device_list) struct device_list *list = make_vfs(count, per_uplink);

		for (size_t i = 0; i < list->count; i++)
			list->devices[i]->cordoned = nrand48(seed) % 4 == 0;
		if (cluster.count && nrand48(seed) % 4 == 0)
			cluster_remove(&cluster, nrand48(seed) % cluster.count);
		cluster.form.features = forms[nrand48(seed) % 3];
		publish_some(&cluster, list, (int)(nrand48(seed) % 4));
		if (nrand48(seed) % 2) {
			publish(&cluster, list);
			assert_int_equal(publish(&cluster, list), 0);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_device_in_every_version),
		cmocka_unit_test(a_shared_nic_is_a_capacity_or_slots),
		cmocka_unit_test(a_taint_keeps_its_time),
		cmocka_unit_test(order_and_defaults_are_no_change_but_values_are),
		cmocka_unit_test(small_changes_take_one_write_and_no_new_generation),
		cmocka_unit_test(before_1_35_counters_sit_with_their_devices),
		cmocka_unit_test(from_1_35_counters_have_slices_of_their_own),
		cmocka_unit_test(no_history_shows_a_device_twice_or_fails_to_settle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
