/* The translations between the device model and the kubelet's messages. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/kubelet/dra_reply.h"
#include "plugin/kubelet/health_stream.h"
#include "plugin/kubelet/named_resources.h"
#include "plugin/kubelet/plugin.h"
#include "tests/unit/unit.h"

#define UID "11111111-2222-3333-4444-555555555555"

static struct device_list *list_of(size_t count, const char *prefix)
{
	struct device **devices = xcalloc(count, sizeof(*devices));

	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *name = xasprintf("%s%zu", prefix, i);

		devices[i] = device_new(name, name);
	}
	return device_list_new(devices, count);
}

static void hold_slot(struct device *device, int slot)
{
	device->held = true;
	*APPEND(device->held_slots, device->held_slot_count) = slot;
}

/* Against bytes worked out by hand from the field numbers, so that a slip in proto/ cannot hide. */
#define assert_wire(message, literal) assert_wire_bytes((message), (literal), sizeof(literal) - 1)

static void assert_wire_bytes(const ProtobufCMessage *message, const char *expected, size_t size)
{
	grpc_slice bytes = message_pack(message);

	assert_int_equal(GRPC_SLICE_LENGTH(bytes), size);
	assert_memory_equal(GRPC_SLICE_START_PTR(bytes), expected, size);
	grpc_slice_unref(bytes);
}

static void attribute_names_are_spelled_for_1_30(void **state)
{
	static const char *const cases[][2] = {
		{ "type", "type" },
		{ "pciAddress", "pci-address" },
		{ "speedMbps", "speed-mbps" },
		{ "resource.kubernetes.io/pcieRoot", "pcie-root" },
		{ "resource.kubernetes.io/pciBusID", "pci-bus-id" },
		{ "dra.net/numaNode", "numa-node" },
		{ "k8s.cni.cncf.io/deviceID", "device-id" },
		{ "RDMADevice", "rdma-device" },
		{ "ipv6Only", "ipv6-only" },
		{ "_rail__id_", "rail-id" },
		{ "example.com/type", "example.com.type" },
		{ "Example.COM/_Rail_0", "example.com.rail-0" },
	};
	AUTO(drop_arena) struct arena *arena = arena_new();

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(named_resources_spell(arena, cases[i][0]), cases[i][1]);
	assert_null(named_resources_spell(arena, "_"));
	assert_null(named_resources_spell(arena, "example.com/_"));
}

static void false_and_zero_keep_a_value_and_repeats_collapse(void **state)
{
	AUTO(drop_device_list) struct device_list *list = list_of(1, "n");
	AUTO(drop_arena) struct arena *arena = arena_new();

	(void)state;
	device_set_bool(list->devices[0], "r", false);
	device_set_int(list->devices[0], "z", 0);
	device_set_int(list->devices[0], "resource.kubernetes.io/z", 0);
	device_set_int(list->devices[0], "dra.net/z", 0);
	device_set_int(list->devices[0], "_", 1);
	device_set_string(list->devices[0], "t", "v");
	assert_wire(&named_resources_list(arena, list)->base, "\x0a\x24\x0a\x22\x0a\x20\x0a\x02n0"
							      "\x12\x07\x0a\x01r\x12\x02\x10\x00"
							      "\x12\x07\x0a\x01z\x12\x02\x38\x00"
							      "\x12\x08\x0a\x01t\x12\x03\x2a\x01v");
}

static void only_offers_become_instances(void **state)
{
	AUTO(drop_device_list) struct device_list *list = list_of(4, "n");
	AUTO(drop_device_list) struct device_list *empty = list_of(0, "n");
	AUTO(drop_arena) struct arena *arena = arena_new();

	(void)state;
	list->devices[0]->withheld = xstrdup("has VFs");
	list->devices[1]->unhealthy = xstrdup("no carrier");
	list->devices[2]->unhealthy = xstrdup("no carrier");
	list->devices[2]->held = true;
	list->devices[3]->share_claims = 2;

	const Named__Instances *model = named_resources_list(arena, list)->models[0]->named;

	assert_int_equal(model->n_instances, 3);
	assert_string_equal(model->instances[0]->name, "n2");
	assert_string_equal(model->instances[1]->name, "n3-share-0");
	assert_string_equal(model->instances[2]->name, "n3-share-1");
	assert_int_equal(named_resources_list(arena, empty)->n_models, 0);
}

static struct device_list *richly_described(size_t count)
{
	struct device_list *list = list_of(count, "pci-0000-3b-00-");

	for (size_t i = 0; i < count; i++) {
		for (int j = 0; j < 32; j++) {
			AUTO_FREE char *name = xasprintf("attribute%d", j);

			device_set_string(list->devices[i], name, "0000:3b:00.2");
		}
	}
	return list;
}

static void large_lists_fit_etcd_and_the_kubelet(void **state)
{
	static const struct {
		size_t devices, models;
		bool whole;
	} cases[] = { { 1024, 1, true }, { 2048, 2, true }, { 4500, 3, false } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(drop_device_list) struct device_list *list = richly_described(cases[i].devices);
		AUTO(drop_arena) struct arena *arena = arena_new();
		const Named__List *message = named_resources_list(arena, list);
		size_t instances = 0;

		assert_int_equal(message->n_models, cases[i].models);
		assert_in_range(named__list__get_packed_size(message), 1, 4 * 1024 * 1024);
		for (size_t j = 0; j < message->n_models; j++) {
			assert_in_range(named__model__get_packed_size(message->models[j]), 1, 1400 * 1024);
			instances += message->models[j]->named->n_instances;
		}
		assert_int_equal(instances == list->count, cases[i].whole);
	}
}

static Named__Parameters *parameters(struct arena *arena, const char *json)
{
	Named__Parameters *message = message_new(arena, &named__parameters__descriptor);

	message->has_json = json != NULL;
	message->json = (ProtobufCBinaryData){ json ? strlen(json) : 0, (uint8_t *)json };
	return message;
}

/* A handle with devices n0 and n1. */
static Named__Handle *new_handle(struct arena *arena)
{
	Named__Handle *handle = message_new(arena, &named__handle__descriptor);

	handle->node = "node-1";
	MESSAGE_RESERVE(arena, handle->results, 2);
	for (int i = 0; i < 2; i++) {
		Named__Result *result = message_new(arena, &named__result__descriptor);

		result->model = message_new(arena, &named__result_model__descriptor);
		result->model->named = message_new(arena, &named__chosen__descriptor);
		result->model->named->name = i ? "n1" : "n0";
		handle->results[handle->n_results++] = result;
	}
	return handle;
}

static void assert_json(const json_t *value, const char *expected)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

	assert_string_equal(text, expected);
}

static void a_handle_becomes_an_allocation(void **state)
{
	AUTO(drop_arena) struct arena *arena = arena_new();
	AUTO(drop_allocation) struct allocation *allocation = NULL;
	Named__Handle *handle = new_handle(arena);
	struct error err;

	(void)state;
	handle->class_parameters = parameters(arena, "{\"class\":1}");
	handle->claim_parameters = parameters(arena, "{\"claim\":2}");
	handle->results[0]->request_parameters = parameters(arena, "{\"request\":3}");
	assert_ok(named_resources_allocation(&handle, 1, &allocation, &err), err);

	assert_int_equal(allocation->count, 2);
	assert_null(allocation->results[0].request);
	assert_string_equal(allocation->results[0].pool, "node-1");
	assert_string_equal(allocation->results[1].device, "n1");
	assert_json(allocation->results[1].class_config, "[{\"class\":1}]");
	assert_json(allocation->results[0].claim_config, "[{\"claim\":2},{\"request\":3}]");
	assert_json(allocation->results[1].claim_config, "[{\"claim\":2}]");
}

static void absent_and_null_parameters_are_skipped(void **state)
{
	AUTO(drop_arena) struct arena *arena = arena_new();
	AUTO(drop_allocation) struct allocation *allocation = NULL;
	Named__Handle *handle = new_handle(arena);
	struct error err;

	(void)state;
	handle->class_parameters = parameters(arena, NULL);
	handle->claim_parameters = parameters(arena, "null");
	handle->results[0]->request_parameters = parameters(arena, "");
	assert_ok(named_resources_allocation(&handle, 1, &allocation, &err), err);
	assert_json(allocation->results[0].class_config, "[]");
	assert_json(allocation->results[0].claim_config, "[]");
}

static void a_broken_handle_is_refused(void **state)
{
	AUTO(drop_arena) struct arena *arena = arena_new();
	struct allocation *allocation = NULL;
	Named__Handle *handle = new_handle(arena);
	struct error err;

	(void)state;
	handle->results[1]->request_parameters = parameters(arena, "{\"mtu\":");
	assert_int_equal(named_resources_allocation(&handle, 1, &allocation, &err), -EINVAL);
	assert_contains(err.text, "the request's vendor parameters are not JSON");

	handle->results[0]->model = NULL;
	assert_int_equal(named_resources_allocation(&handle, 1, &allocation, &err), -EINVAL);
	assert_contains(err.text, "namedResources selector");
	assert_null(allocation);
}

static void each_version_has_its_reply(void **state)
{
	struct prepared_device devices[] = { { "r", "p", "n", "s", "i" }, { NULL, "p", "m", NULL, "j" } };
	const struct claim_result good = { .uid = "u", .prepared = { devices, 2 } };
	const struct claim_result bad = { .uid = "u", .error = "no" };
	AUTO(drop_arena) struct arena *arena = arena_new();

	(void)state;
	assert_wire(dra_reply_make(arena, REPLY_V1ALPHA3, &good, 1),
		    "\x0a\x0b\x0a\x01u\x12\x06\x0a\x01i\x0a\x01j");
	assert_wire(dra_reply_make(arena, REPLY_V1BETA1, &good, 1),
		    "\x0a\x1e\x0a\x01u\x12\x19"
		    "\x0a\x0c\x0a\x01r\x12\x01p\x1a\x01n\x22\x01i"
		    "\x0a\x09\x12\x01p\x1a\x01m\x22\x01j");
	assert_wire(dra_reply_make(arena, REPLY_V1, &good, 1),
		    "\x0a\x21\x0a\x01u\x12\x1c"
		    "\x0a\x0f\x0a\x01r\x12\x01p\x1a\x01n\x22\x01i\x2a\x01s"
		    "\x0a\x09\x12\x01p\x1a\x01m\x22\x01j");
	assert_wire(dra_reply_make(arena, REPLY_UNPREPARE, &good, 1), "\x0a\x05\x0a\x01u\x12\x00");

	for (enum reply_version version = REPLY_V1ALPHA3; version <= REPLY_V1; version++)
		assert_wire(dra_reply_make(arena, version, &bad, 1), "\x0a\x09\x0a\x01u\x12\x04\x12\x02no");
	assert_wire(dra_reply_make(arena, REPLY_UNPREPARE, &bad, 1), "\x0a\x09\x0a\x01u\x12\x04\x0a\x02no");
}

static void health_covers_every_name_that_a_claim_could_hold(void **state)
{
	AUTO(drop_device_list) struct device_list *list = list_of(5, "n");
	AUTO(drop_arena) struct arena *arena = arena_new();
	AUTO_FREE char *seen = NULL;

	(void)state;
	list->devices[0]->withheld = xstrdup("has VFs");
	list->devices[1]->unhealthy = xstrdup("eth\xff is down");
	list->devices[2]->withheld = xstrdup("excluded");
	list->devices[2]->held = true;
	list->devices[3]->cordoned = true;
	list->devices[4]->share_claims = 2;
	hold_slot(list->devices[4], 1);
	hold_slot(list->devices[4], 7);

	const Health__Report *report = health_report(arena, list, "node-1", 1234);

	for (size_t i = 0; i < report->n_devices; i++) {
		const Health__Device *entry = report->devices[i];

		assert_string_equal(entry->identity->pool, "node-1");
		assert_int_equal(entry->checked_at, 1234);
		text_append(&seen, " ", "%s=%d%s", entry->identity->name, entry->state, entry->message);
	}
	assert_string_equal(seen, "n1=2eth? is down n2=1 n3=1 n4=1 n4-share-0=1 n4-share-1=1 n4-share-7=1");
}

#define FIFTY "12345678901234567890123456789012345678901234567890"

static void options_are_checked(void **state)
{
	static const struct {
		const char *driver, *dir, *pod_uid, *complaint;
	} cases[] = {
		{ "abcdefghij.abcdefghij.abcd", "/var/lib/kubelet", UID, NULL },
		{ "abcdefghij.abcdefghij.abcd", "/" FIFTY "123/", UID, NULL }, /* 107 bytes */
		{ "abcdefghij.abcdefghij.abcd", "/" FIFTY "1234", UID, "shorten --kubelet-dir" },
		{ "abcdefghij.abcdefghij.abcde", "/k", NULL, "26 bytes or fewer" },
		{ "1nic.dra", "/k", NULL, "starts with a letter" },
		{ "NIC.dra", "/k", NULL, "lower case" },
		{ "", "/k", NULL, "--driver-name" },
		{ "nic.dra", "kubelet", NULL, "absolute path" },
		{ "nic.dra", "/k\xff", NULL, "UTF-8" },
		{ "nic.dra", "/k", "../x", "--pod-uid" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct kubelet_options options = { .driver = cases[i].driver,
							 .kubelet_dir = cases[i].dir,
							 .pod_uid = cases[i].pod_uid };
		struct error err = { "" };

		assert_int_equal(kubelet_check_options(&options, &err) < 0, cases[i].complaint != NULL);
		if (cases[i].complaint)
			assert_contains(err.text, cases[i].complaint);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(attribute_names_are_spelled_for_1_30),
		cmocka_unit_test(false_and_zero_keep_a_value_and_repeats_collapse),
		cmocka_unit_test(only_offers_become_instances),
		cmocka_unit_test(large_lists_fit_etcd_and_the_kubelet),
		cmocka_unit_test(a_handle_becomes_an_allocation),
		cmocka_unit_test(absent_and_null_parameters_are_skipped),
		cmocka_unit_test(a_broken_handle_is_refused),
		cmocka_unit_test(each_version_has_its_reply),
		cmocka_unit_test(health_covers_every_name_that_a_claim_could_hold),
		cmocka_unit_test(options_are_checked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
