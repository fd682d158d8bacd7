#include "plugin/apiserver/slice.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/node_report.h"

#define MEGA 2 /* steps of 1000 */

/* value times 1000 to the power of steps, spelt as the server would give it back. */
static json_t *quantity(int64_t value, size_t steps)
{
	static const char *const suffixes[] = { "", "k", "M", "G", "T", "P", "E" };

	while (value && value % 1000 == 0 && steps + 1 < ARRAY_SIZE(suffixes)) {
		value /= 1000;
		steps++;
	}
	return json_sprintf("%" PRId64 "%s", value, value ? suffixes[steps] : "");
}

static json_t *bandwidth(int64_t mbps)
{
	return json_pack("{so}", "value", quantity(mbps, MEGA));
}

/* An entry of sharedCounters or consumesCounters; they differ in the key that names the set. */
static json_t *counters(const char *name_key, const char *uplink, int64_t mbps)
{
	json_t *name = text_is_dns_label(uplink) ? json_string(uplink)
						 : json_sprintf("uplink-%016" PRIx64, text_hash(uplink));

	return json_pack("{so s{so}}", name_key, name, "counters", "bandwidth", bandwidth(mbps));
}

const char *slice_uplink(const struct device *device)
{
	bool counted = !device->share_claims && device->bandwidth_mbps > 0 && device->uplink_mbps > 0;

	return counted ? device->uplink : NULL;
}

static json_t *attributes(const struct device *device)
{
	json_t *all = json_object();

	for (size_t i = 0; i < device->attribute_count; i++) {
		const struct attribute *attribute = &device->attributes[i];
		json_t *value = json_object();

		if (attribute->type == ATTRIBUTE_STRING)
			json_set_text(value, "string", attribute->string);
		else if (attribute->type == ATTRIBUTE_INT)
			json_object_set_new(value, "int", json_integer(attribute->number));
		else
			json_object_set_new(value, "bool", json_boolean(attribute->flag));
		json_object_set_new(all, attribute->name, value);
	}
	return all;
}

/* Without a policy, a request that does not name a capacity would consume all of it. */
static json_t *with_least_request(json_t *capacity, const char *least)
{
	json_object_set_new(capacity, "requestPolicy",
			    json_pack("{ss s{ss}}", "default", least, "validRange", "min", least));
	return capacity;
}

void slice_add_capacity(json_t *json, int share_claims, int64_t mbps)
{
	json_t *link = mbps > 0 ? bandwidth(mbps) : NULL;

	if (share_claims) {
		json_t *claims = json_pack("{so}", "value", quantity(share_claims, 0));

		json_object_set_new(json, "allowMultipleAllocations", json_true());
		json_object_set_new(json_ensure_object(json, "capacity"), "claims",
				    with_least_request(claims, "1"));
	}
	if (link)
		json_object_set_new(json_ensure_object(json, "capacity"), "bandwidth",
				    share_claims ? with_least_request(link, "0") : link);
}

static void add_taint(json_t *json, const char *key, const char *effect, const json_t *times)
{
	AUTO_FREE char *id = xasprintf("%s/%s:%s", json_text_at(json, "name"), key, effect);

	json_array_append_new(json_ensure_array(json, "taints"),
			      json_pack("{ss ss sO*}", "key", key, "effect", effect, "timeAdded",
					json_object_get(times, id)));
}

static json_t *render_offer(const struct slice_form *form, const struct offer *offer)
{
	const struct device *device = offer->device;
	const char *uplink = slice_uplink(device);
	json_t *json = json_pack("{ss so}", "name", offer->name, "attributes", attributes(device));

	if (offer->slot < 0)
		slice_add_capacity(json, device->share_claims ? offer->claims : 0, device->bandwidth_mbps);
	if (uplink && (form->features & SLICE_COUNTERS))
		json_array_append_new(json_ensure_array(json, "consumesCounters"),
				      counters("counterSet", uplink, device->bandwidth_mbps));
	if (offer->tainted && device->unhealthy)
		add_taint(json, UNHEALTHY_TAINT, "NoSchedule", form->taint_times);
	/* Both, so that a claim which tolerates this one for a while is still not given a dead device. */
	if (offer->tainted && device->evicts)
		add_taint(json, UNHEALTHY_TAINT, "NoExecute", form->taint_times);
	if (offer->tainted && device->cordoned)
		add_taint(json, CORDON_TAINT, "NoSchedule", form->taint_times);
	return resource_version_device(form->version, json);
}

json_t *slice_render(const struct slice_form *form, const struct slice_content *content, int64_t generation,
		     size_t slice_count)
{
	json_t *spec = json_pack("{ss ss s{ss sI sI}}", "driver", form->driver, "nodeName", form->node,
				 "pool", "name", form->node, "generation", (json_int_t)generation,
				 "resourceSliceCount", (json_int_t)slice_count);

	for (size_t i = 0; i < content->offer_count; i++)
		json_array_append_new(json_ensure_array(spec, "devices"),
				      render_offer(form, content->offers[i]));
	for (size_t i = 0; i < content->set_count; i++)
		json_array_append_new(json_ensure_array(spec, "sharedCounters"),
				      counters("name", content->sets[i].uplink, content->sets[i].mbps));
	return json_pack("{so ss s{} so}", "apiVersion",
			 json_sprintf(RESOURCE_GROUP "/%s", form->version->name), "kind", "ResourceSlice",
			 "metadata", "spec", spec);
}

/* SplitMix64's last step: after it, sums of digests do not cancel out. */
static uint64_t mix(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

/* 0 for a value that says nothing, which the server may add or omit. Members are summed, to ignore order. */
static uint64_t digest(const char *key, json_t *value)
{
	uint64_t sum = 0;
	const char *name;
	json_t *member;
	size_t i;

	json_object_foreach(value, name, member)
		sum += digest(name, member);
	json_array_foreach(value, i, member)
		sum += digest("", member);
	if (json_string_length(value) && !text_equal(key, "timeAdded"))
		sum = text_hash(json_string_value(value));
	else if (json_is_integer(value))
		sum = text_hash("integer") ^ (uint64_t)json_integer_value(value);
	else if (json_is_true(value) || (json_is_false(value) && text_equal(key, "bool")))
		sum = json_is_true(value) ? 1 : 2;
	return sum ? mix(mix(sum) + text_hash(key)) : 0;
}

static void read_device(struct slice *slice, const json_t *device)
{
	const json_t *fields = resource_device_fields(device);
	json_t *taints = json_at(fields, "taints"), *taint;
	const char *name = json_text_at(device, "name");
	size_t i;

	if (!name)
		return;
	json_array_append_new(slice->devices, json_string(name));
	if (json_true_at(fields, "allowMultipleAllocations"))
		slice->features |= SLICE_CAPACITY;
	if (json_array_size(json_at(fields, "consumesCounters")))
		slice->features |= SLICE_COUNTERS;
	json_array_foreach(taints, i, taint) {
		AUTO_FREE char *id = xasprintf("%s/%s:%s", name, json_text_at(taint, "key") ?: "",
					       json_text_at(taint, "effect") ?: "");

		slice->features |= SLICE_TAINTS;
		json_set_text(slice->taint_times, id, json_text_at(taint, "timeAdded"));
	}
}

static char *copy_text(const json_t *object, const char *path)
{
	const char *text = json_text_at(object, path);

	return xstrdup(text ? text : "");
}

const char *slice_report(const json_t *object)
{
	return json_text_in(object, "metadata.annotations", NODE_REPORT_KEY);
}

void slice_read(const json_t *object, struct slice *ret)
{
	json_t *spec = json_at(object, "spec"), *item;
	json_t *devices = json_at(spec, "devices"), *sets = json_at(spec, "sharedCounters");
	const char *report = slice_report(object), *key;
	size_t i;

	*ret = (struct slice){
		.name = copy_text(object, "metadata.name"),
		.uid = copy_text(object, "metadata.uid"),
		.resource_version = copy_text(object, "metadata.resourceVersion"),
		.owner_uid = copy_text(json_array_get(json_at(object, "metadata.ownerReferences"), 0), "uid"),
		.pool = copy_text(spec, "pool.name"),
		.generation = json_int_at(spec, "pool.generation", 0),
		.slice_count = json_int_at(spec, "pool.resourceSliceCount", 0),
		.report_digest = report ? text_hash(report) : 0,
		.devices = json_array(),
		.taint_times = json_object(),
	};
	json_object_foreach(spec, key, item)
		ret->digest += text_equal(key, "pool") ? 0 : digest(key, item);
	json_array_foreach(devices, i, item)
		read_device(ret, item);
	json_array_foreach(sets, i, item) {
		ret->set_names += digest("", json_at(item, "name"));
		ret->features |= SLICE_COUNTERS | (json_array_size(devices) ? 0 : SLICE_COUNTERS_APART);
	}
}

void slice_clear(struct slice *slice)
{
	free(slice->name);
	free(slice->uid);
	free(slice->resource_version);
	free(slice->owner_uid);
	free(slice->pool);
	json_decref(slice->devices);
	json_decref(slice->taint_times);
}
