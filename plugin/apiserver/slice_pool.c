#include "plugin/apiserver/slice_pool.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/apiserver/layout.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/node_report.h"

#define WRITE_TIMEOUT_MS 35000 /* just past the server's own limit */
#define NODE_IN_NAME 128

void slice_pool_init(struct slice_pool *pool, struct api *api, const char *driver, const char *node)
{
	*pool = (struct slice_pool){ api, { .driver = driver, .node = node }, .suffix = arc4random() };
}

static void forget(struct slice_pool *pool, struct slice *slice)
{
	slice_clear(slice);
	*slice = pool->slices[--pool->count];
}

static void forget_all(struct slice_pool *pool)
{
	while (pool->count)
		forget(pool, pool->slices);
	free(TAKE(pool->slices));
	string_set_clear(&pool->deleted);
}

void slice_pool_clear(struct slice_pool *pool)
{
	forget_all(pool);
	while (pool->altered_count)
		free(pool->altered[--pool->altered_count].name);
	free(TAKE(pool->altered));
}

static char *slices_path(const struct slice_pool *pool, const char *name)
{
	return xasprintf("/apis/" RESOURCE_GROUP "/%s/resourceslices%s%s", pool->form.version->name,
			 name ? "/" : "", name ? name : "");
}

char *slice_pool_restart(struct slice_pool *pool, const struct resource_version *version)
{
	forget_all(pool);
	pool->form.version = version;

	char *path = slices_path(pool, NULL);
	text_append(&path, "?", "fieldSelector=spec.nodeName%%3D%s,spec.driver%%3D%s", pool->form.node,
		    pool->form.driver);
	return path;
}

static struct slice *find(const struct slice_pool *pool, const char *uid)
{
	for (size_t i = 0; i < pool->count; i++) {
		if (text_equal(pool->slices[i].uid, uid))
			return &pool->slices[i];
	}
	return NULL;
}

static struct slice_alteration *find_alteration(const struct slice_pool *pool, const char *name)
{
	for (size_t i = 0; i < pool->altered_count; i++) {
		if (text_equal(pool->altered[i].name, name))
			return &pool->altered[i];
	}
	return NULL;
}

/* Takes over what slice points to. */
static void remember(struct slice_pool *pool, const struct slice *slice)
{
	struct slice *place = find(pool, slice->uid);

	if (place) {
		slice_clear(place);
	} else {
		pool->slices = xreallocarray(pool->slices, pool->count + 1, sizeof(*place));
		place = &pool->slices[pool->count++];
	}
	*place = *slice;

	const struct slice_alteration *alteration = find_alteration(pool, slice->name);
	if (alteration && alteration->stored_digest == slice->digest)
		place->sent_digest = alteration->sent_digest;
}

bool slice_pool_observe(struct slice_pool *pool, const json_t *object, bool deleted)
{
	const char *uid = json_text_at(object, "metadata.uid");
	struct slice *known = find(pool, uid), seen;

	if (!uid)
		return false;
	if (deleted) {
		string_set_remove(&pool->deleted, uid);
		if (known)
			forget(pool, known);
		return known != NULL;
	}
	if (string_set_has(&pool->deleted, uid))
		return false;
	if (known && known->awaiting_echo) {
		known->awaiting_echo = !text_equal(known->resource_version,
						   json_text_at(object, "metadata.resourceVersion"));
		return false;
	}
	slice_read(object, &seen);
	remember(pool, &seen);
	return true;
}

static int send_write(struct slice_pool *pool, const char *method, const char *name, json_t *body,
		      json_t **ret, struct error *err)
{
	AUTO_FREE char *path = slices_path(pool, name);
	struct api_request request = { method, path,         name,
				       body,   .once = true, .deadline = clock_now() + WRITE_TIMEOUT_MS };

	log_debug("%s %s", method, path);
	return api_call(pool->api, &request, ret, err);
}

static int delete_slice(struct slice_pool *pool, struct slice *slice, struct error *err)
{
	json_auto_t *body = json_pack("{s{ss}}", "preconditions", "uid", slice->uid);
	int rc = send_write(pool, "DELETE", slice->name, body, NULL, err);

	if (rc < 0 && rc != -ENOENT)
		return error_wrap(err, rc, "delete ResourceSlice %s", slice->name);
	if (slice->uid)
		string_set_add(&pool->deleted, slice->uid);
	forget(pool, slice);
	return 0;
}

/* We choose the name, and choose it again after a lost reply, so that a create cannot happen twice. */
static char *free_name(const struct slice_pool *pool)
{
	AUTO_FREE char *node = node_short_name(pool->form.node, NODE_IN_NAME);

	for (size_t number = 0;; number++) {
		AUTO_FREE char *prefix = xasprintf("%05zu-", number);
		size_t i = 0;

		while (i < pool->count && !text_starts_with(pool->slices[i].name, prefix))
			i++;
		if (i == pool->count)
			return xasprintf("%s%s-%s-%08x", prefix, pool->form.driver, node, pool->suffix);
	}
}

/* Notes what the server made of the slice that was sent. */
static void note_reply(struct slice_pool *pool, const json_t *body, const json_t *reply)
{
	struct slice sent, stored;

	slice_read(body, &sent);
	slice_read(reply, &stored);
	features_lose(&pool->features, sent.features & ~stored.features);

	struct slice_alteration *earlier = find_alteration(pool, stored.name);
	if (earlier) {
		free(earlier->name);
		*earlier = pool->altered[--pool->altered_count];
	}
	/* A lost feature is no alteration to put up with: the slice is written again when it returns. */
	if (sent.digest != stored.digest && !(sent.features & ~stored.features)) {
		log_debug("the API server has changed ResourceSlice %s, which is left so", stored.name);
		pool->altered = xreallocarray(pool->altered, pool->altered_count + 1, sizeof(*pool->altered));
		pool->altered[pool->altered_count++] =
			(struct slice_alteration){ xstrdup(stored.name), sent.digest, stored.digest };
	}

	/* A write that changes nothing makes no event. */
	const struct slice *before = find(pool, stored.uid);
	stored.awaiting_echo = !before || before->awaiting_echo ||
			       !text_equal(before->resource_version, stored.resource_version);
	remember(pool, &stored);
	slice_clear(&sent);
}

/* Creates the slice if current is NULL. */
static int write_slice(struct slice_pool *pool, json_t *body, const struct slice *current,
		       const char *node_uid, struct error *err)
{
	AUTO_FREE char *name = current ? xstrdup(current->name) : free_name(pool);
	json_t *metadata = json_at(body, "metadata");
	json_auto_t *reply = NULL;

	json_set_text(metadata, "name", name);
	json_object_set_new(metadata, "ownerReferences", node_owner_references(pool->form.node, node_uid));
	if (current) {
		json_set_text(metadata, "uid", current->uid);
		json_set_text(metadata, "resourceVersion", current->resource_version);
	}

	int rc = send_write(pool, current ? "PUT" : "POST", current ? name : NULL, body, &reply, err);
	if (rc == -EEXIST && !current)
		pool->suffix = arc4random(); /* If that slice is ours, the next list will show it. */
	if (rc < 0)
		return error_wrap(err, rc, "write ResourceSlice %s", name);
	note_reply(pool, body, reply);
	return 0;
}

static bool is_right(const struct planned_slice *planned, const struct layout *layout, const char *node_uid,
		     const char *report)
{
	const struct slice *current = planned->current;

	return current && !planned->differs && current->generation == layout->generation &&
	       current->report_digest == (report ? text_hash(report) : 0) &&
	       current->slice_count == (int64_t)layout->count && text_equal(current->owner_uid, node_uid);
}

/* Stops early if the server drops a feature, which makes the layout void. Returns the number of writes. */
static int write_layout(struct slice_pool *pool, const struct layout *layout, const char *node_uid,
			const char *report, struct error *err)
{
	/* Writing moves the pool's slices in memory, so the layout's pointers are turned into UIDs first. */
	AUTO(string_set_clear) struct string_set kept = { 0 };
	AUTO_FREE const char **uids = xcalloc(layout->count + 1, sizeof(*uids));
	AUTO_FREE bool *right = xcalloc(layout->count + 1, sizeof(*right));
	size_t old_count = pool->count;
	int writes = 0, rc = 0;

	for (size_t i = 0; i < layout->count; i++) {
		const struct slice *current = layout->slices[i].current;

		right[i] = is_right(&layout->slices[i], layout, node_uid, i == 0 ? report : NULL);
		uids[i] = current && current->uid ? string_set_add(&kept, current->uid)->text : NULL;
	}
	for (size_t i = 0; rc == 0 && i < layout->count; i++) {
		if (right[i])
			continue;

		json_auto_t *body = slice_render(&pool->form, &layout->slices[i].content, layout->generation,
						 layout->count);

		if (i == 0 && report)
			json_object_set_new(json_at(body, "metadata"), "annotations",
					    json_pack("{ss}", NODE_REPORT_KEY, report));
		rc = write_slice(pool, body, find(pool, uids[i]), node_uid, err);
		writes++;
		if (rc == 0 && pool->features.present != pool->form.features)
			return writes;
	}
	/* The new generation is complete, so these are ignored already. New slices lie past old_count. */
	for (size_t i = old_count; rc == 0 && i-- > 0;) {
		if (!pool->slices[i].uid || !string_set_has(&kept, pool->slices[i].uid)) {
			rc = delete_slice(pool, &pool->slices[i], err);
			writes++;
		}
	}
	return rc < 0 ? rc : writes;
}

static int publish(struct slice_pool *pool, const struct device_list *devices, json_t *address_pools,
		   const char *node_uid, struct error *err)
{
	unsigned present = pool->features.present;
	struct cluster_features features = { present & SLICE_TAINTS, present & SLICE_CAPACITY,
					     present & SLICE_COUNTERS };
	AUTO_FREE struct offer *offers = NULL;
	json_auto_t *taint_times = json_object();

	for (size_t i = 0; i < pool->count; i++)
		json_object_update(taint_times, pool->slices[i].taint_times);
	pool->form.features = present;
	pool->form.taint_times = taint_times;
	pool->offered = offers_make(devices, features, &offers);

	AUTO_FREE char *report = node_report_write(devices, offers, pool->offered, address_pools);
	struct layout layout =
		layout_make(&pool->form, offers, pool->offered, pool->slices, pool->count, report);
	int rc = write_layout(pool, &layout, node_uid, report, err);

	free(layout.slices);
	pool->form.taint_times = NULL;
	return rc;
}

int slice_pool_sync(struct slice_pool *pool, const struct device_list *devices, json_t *address_pools,
		    const char *node_uid, struct error *err)
{
	unsigned in_slices = 0;
	int writes = 0, rc = 0;

	for (size_t i = pool->count; rc == 0 && i-- > 0;) {
		struct slice *slice = &pool->slices[i];

		/* No update can mend these: a pool's name is fixed, and no generation follows the last. */
		if (!text_equal(slice->pool, pool->form.node) || slice->generation == INT64_MAX) {
			rc = delete_slice(pool, slice, err);
			writes++;
		} else {
			in_slices |= slice->features;
		}
	}
	rc = rc ?: features_learn(&pool->features, pool->api, &pool->form, devices, in_slices, err);

	/* Each further round has one feature less. */
	while (rc >= 0) {
		rc = publish(pool, devices, address_pools, node_uid, err);
		writes += rc;
		if (rc >= 0 && pool->features.present == pool->form.features)
			return writes;
	}
	return rc;
}
