#include "plugin/apiserver/gates.h"

#include "base/json.h"
#include "base/log.h"

#define PROBE_TIMEOUT_MS 15000

static const struct {
	unsigned feature;
	const char *gate, *without;
} gates[] = {
	{ SLICE_TAINTS, "DRADeviceTaints",
	  "unhealthy and cordoned devices are withdrawn rather than tainted" },
	{ SLICE_CAPACITY, "DRAConsumableCapacity", "a shared NIC is published as numbered slots" },
	{ SLICE_COUNTERS, "DRAPartitionableDevices", "the scheduler does not add up the bandwidth of VFs" },
};

static unsigned needed_by(const struct device *device)
{
	if (device->withheld)
		return 0;
	return (device->unhealthy || device->cordoned ? SLICE_TAINTS : 0) |
	       (device->share_claims ? SLICE_CAPACITY : 0) | (slice_uplink(device) ? SLICE_COUNTERS : 0);
}

/* Tries a slice that shows the device with that feature. *ret is what the server keeps of it. */
static int probe(struct api *api, struct slice_form form, const struct device *device, unsigned feature,
		 unsigned *ret, struct error *err)
{
	struct offer offer = offer_for(device, device->share_claims && feature != SLICE_CAPACITY ? 0 : -1);
	struct slice_content content = {
		.offers = { &offer },
		.offer_count = feature & SLICE_COUNTERS_APART ? 0 : 1,
		.sets = { { device->uplink, device->uplink_mbps } },
		.set_count = feature & SLICE_COUNTERS ? 1 : 0,
	};

	offer.tainted = feature == SLICE_TAINTS;
	form.features = feature;

	AUTO_FREE char *path =
		xasprintf("/apis/" RESOURCE_GROUP "/%s/resourceslices?dryRun=All", form.version->name);
	json_auto_t *body = slice_render(&form, &content, 1, 1);
	json_auto_t *reply = NULL;
	struct api_request request = { "POST", path, .body = body, .once = true,
				       .deadline = clock_now() + PROBE_TIMEOUT_MS };
	struct slice kept;

	json_set_text(json_at(body, "metadata"), "generateName", "nicdra-dry-run-");

	int rc = api_call(api, &request, &reply, err);
	if (rc < 0)
		return rc;
	slice_read(reply, &kept);
	*ret = kept.features & feature;
	slice_clear(&kept);
	return 0;
}

static void settle(struct features *features, unsigned feature, unsigned kept)
{
	features->known |= feature;
	features->present &= ~(feature == SLICE_COUNTERS ? SLICE_COUNTERS | SLICE_COUNTERS_APART : feature);
	features->present |= kept;

	for (size_t i = 0; !kept && i < ARRAY_SIZE(gates); i++) {
		if (gates[i].feature == feature && !(features->reported_missing & feature))
			log_info("the cluster lacks %s, so %s", gates[i].gate, gates[i].without);
	}
	features->reported_missing = (features->reported_missing & ~feature) | (kept ? 0 : feature);
}

static int learn(struct features *features, struct api *api, const struct slice_form *form,
		 const struct device *device, unsigned feature, unsigned in_slices, struct error *err)
{
	/* Counters beside devices prove nothing: they outlive an upgrade to 1.35, which cannot use them. */
	unsigned proof = feature == SLICE_COUNTERS ? SLICE_COUNTERS | SLICE_COUNTERS_APART : feature;
	unsigned kept = 0;
	int rc = 0;

	if (!features->doubt_slices && (in_slices & proof) == proof)
		kept = proof;
	else if (form->version->extensions)
		rc = probe(api, *form, device, feature, &kept, err);
	if (rc == -EINVAL && feature == SLICE_COUNTERS)
		rc = probe(api, *form, device, proof, &kept, err);
	if (rc < 0)
		return error_wrap(err, rc, "dry run of a ResourceSlice with %s", device->name);
	settle(features, feature, kept);
	return 0;
}

int features_learn(struct features *features, struct api *api, const struct slice_form *form,
		   const struct device_list *devices, unsigned in_slices, struct error *err)
{
	for (size_t i = 0; i < devices->count; i++) {
		unsigned unknown = needed_by(devices->devices[i]) & ~features->known;

		for (size_t g = 0; unknown && g < ARRAY_SIZE(gates); g++) {
			if (!(unknown & gates[g].feature))
				continue;

			int rc = learn(features, api, form, devices->devices[i], gates[g].feature, in_slices,
				       err);
			if (rc < 0)
				return rc;
		}
	}
	return 0;
}

void features_lose(struct features *features, unsigned lost)
{
	for (size_t i = 0; i < ARRAY_SIZE(gates); i++) {
		if (lost & gates[i].feature)
			settle(features, gates[i].feature, 0);
	}
}

void features_forget(struct features *features)
{
	features->doubt_slices = true;
	features->known = features->present = 0;
}
