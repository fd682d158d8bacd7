#include "plugin/fleet/stock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/fleet/published.h"

#define HOLDERS_NAMED 3

struct device_holders {
	char *holders;
	size_t count;
	json_t *consumed; /* a number for each capacity, or NULL */
};

struct stock_reading {
	struct inquiry *inquiry;
	struct demand *demand;
	struct stock *stock;
};

static struct stock_node *node_named(struct stock *stock, const char *name)
{
	struct string_member *member = string_set_add(&stock->nodes, name);

	if (!member->value) {
		struct stock_node *node = member->value = xcalloc(1, sizeof(*node));

		node->name = member->text;
		if (stock->has_nodes)
			node->exclusion.reason = "is no Node of this cluster";
	}
	return member->value;
}

static void take_node(void *context, const json_t *object)
{
	const struct stock_reading *reading = context;

	node_named(reading->stock, text_at(object, "metadata.name"))->exclusion =
		placement_check(reading->inquiry, object);
}

/* Most of a Node is its status, and labels have any key. So the keys that the pod names are asked for. */
static void add_label_keys(json_t *value, const char ***keys, size_t *count)
{
	const char *key;
	json_t *member;

	json_object_foreach(value, key, member) {
		*APPEND(*keys, *count) = text_equal(key, "key") ? json_string_value(member) ?: key : key;
		add_label_keys(member, keys, count);
	}
	FOR_EACH_JSON(item, value)
		add_label_keys(item, keys, count);
}

static bool read_nodes(struct stock_reading *reading)
{
	static const char *const always[] = { "metadata", "name",  "labels", "spec",         "taints",
					      "key",      "value", "effect", "unschedulable" };
	const struct inquiry *inquiry = reading->inquiry;
	AUTO_FREE const char **keys = NULL;
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(always); i++)
		*APPEND(keys, count) = always[i];
	add_label_keys(json_at(inquiry->pod, "spec.nodeSelector"), &keys, &count);
	add_label_keys(json_at(inquiry->pod, "spec.affinity.nodeAffinity"), &keys, &count);
	for (size_t i = 0; i < inquiry->claim_count; i++) {
		const json_t *allocation = json_at(inquiry->claims[i].object, "status.allocation");

		add_label_keys(json_at(allocation, "nodeSelector"), &keys, &count);
		add_label_keys(json_at(allocation, "availableOnNodes"), &keys, &count);
	}
	*APPEND(keys, count) = NULL;
	return inquiry_list(reading->inquiry, &(struct fleet_query){ .resource = "nodes", .keys = keys },
			    take_node, reading) == 0;
}

static char *holder_text(const json_t *claim)
{
	const json_t *user = json_array_get(json_at(claim, "status.reservedFor"), 0);
	const char *namespace = text_at(claim, "metadata.namespace"), *name = text_at(claim, "metadata.name");

	if (!user)
		return xasprintf("claim %s/%s, which no pod uses", namespace, name);
	return xasprintf("%s %s/%s (claim %s)",
			 text_equal(text_at(user, "resource"), "pods") ? "pod" : "group", namespace,
			 text_at(user, "name"), name);
}

static void add_holder(struct device_holders *holding, const char *holder, const json_t *result)
{
	const char *name;
	json_t *quantity;

	if (holding->count++ <= HOLDERS_NAMED)
		text_append(&holding->holders, ", ", "%s",
			    holding->count > HOLDERS_NAMED ? "others" : holder);
	json_object_foreach(json_at(result, "consumedCapacity"), name, quantity) {
		double before = json_number_value(json_object_get(holding->consumed, name));

		holding->consumed = holding->consumed ?: json_object();
		json_object_set_new(holding->consumed, name, json_real(before + quantity_amount(quantity)));
	}
}

static void take_claim(void *context, const json_t *claim)
{
	struct stock *stock = context;
	AUTO_FREE char *holder = holder_text(claim);

	FOR_EACH_JSON(result, json_at(claim, "status.allocation.devices.results")) {
		if (result_is_admin(claim, result))
			continue;

		AUTO_FREE char *id = xasprintf("%s %s %s", text_at(result, "driver"), text_at(result, "pool"),
					       text_at(result, "device"));
		struct string_member *member = string_set_add(&stock->holdings, id);

		member->value = member->value ?: xcalloc(1, sizeof(struct device_holders));
		add_holder(member->value, holder, result);
	}
}

/* Who may not list all claims still learns of those in the pod's namespace. */
static bool read_holders(struct inquiry *inquiry, struct stock *stock)
{
	/* clang-format off */
	static const char *const keys[] = {
		"metadata", "name", "namespace", "spec", "requests", "status", "reservedFor", "resource",
		"allocation", "devices", "results", "request", "driver", "pool", "device", "adminAccess",
		"consumedCapacity", "bandwidth", "claims", NULL
	};
	/* clang-format on */
	struct fleet_query query = { .group = RESOURCE_GROUP, .resource = "resourceclaims", .keys = keys };
	int rc = inquiry_list(inquiry, &query, take_claim, stock);

	query.namespace = inquiry->namespace;
	if (rc == -EPERM)
		inquiry_list(inquiry, &query, take_claim, stock);
	return rc == 0;
}

static json_t *read_taint_rules(struct inquiry *inquiry)
{
	static const char *const versions[] = { "v1", "v1beta2", "v1alpha3" };
	struct fleet_query query = { .group = RESOURCE_GROUP, .resource = "devicetaintrules" };
	json_t *rules = NULL;

	for (size_t i = 0; !rules && inquiry->fleet->version->since >= 33 && i < ARRAY_SIZE(versions); i++) {
		query.version = versions[i];
		rules = inquiry_items(inquiry, &query);
	}
	return rules;
}

const char *rail_of(const json_t *device)
{
	AUTO_FREE char *rail = attribute_text("", device, "rail");
	const char *group = published_string(device, "group"), *pf = published_string(device, "pfName");
	const char *link = published_string(device, "ifName");
	AUTO_FREE char *text = NULL;

	if (rail)
		text_append(&text, ", ", "rail %s", rail);
	if (group)
		text_append(&text, ", ", "group %s", group);
	if (pf || link)
		text_append(&text, ", ", "%s %s", pf ? "PF" : "link", pf ?: link);
	return string_intern(text ?: "");
}

char *device_title(const char *name, const char *rail)
{
	return *rail ? xasprintf("%s (%s)", name, rail) : xstrdup(name);
}

/* owner is a device or a counter set. */
static struct allowance *allowance_of(struct stock *stock, const struct published_slice *slice,
				      const char *kind, const char *owner, const char *name)
{
	AUTO_FREE char *id = xasprintf("%s %s %" PRId64 " %s %s %s", slice->driver, slice->pool,
				       slice->generation, kind, owner, name);
	struct string_member *member = string_set_add(&stock->allowances, id);

	if (!member->value) {
		AUTO_FREE char *title = xasprintf("%s \"%s\" of %s", kind, name, owner);
		struct allowance *allowance = member->value = xcalloc(1, sizeof(*allowance));

		allowance->name = string_intern(title);
	}
	return member->value;
}

/* What a request takes of a shared device's capacity. nicdra's policies have a least amount and no steps. */
static double share_of(const struct want *want, const char *name, const json_t *capacity)
{
	const json_t *asked = json_object_get(json_at(want->spec, "capacity.requests"), name);
	double least = quantity_amount(json_at(capacity, "requestPolicy.validRange.min"));
	double amount = quantity_amount(asked ?: json_at(capacity, "requestPolicy.default") ?: capacity);

	return amount > least ? amount : least;
}

static void add_shares(const struct stock_reading *reading, const struct published_slice *slice,
		       const json_t *device, const struct device_holders *holding,
		       struct candidate *candidate)
{
	const char *name;
	json_t *capacity;

	json_object_foreach(json_at(device, "capacity"), name, capacity) {
		struct allowance *from =
			allowance_of(reading->stock, slice, "capacity", candidate->name, name);

		from->total = quantity_amount(capacity);
		from->used = holding ? json_number_value(json_object_get(holding->consumed, name)) : 0;
		for (size_t i = 0; i < reading->demand->want_count; i++)
			*APPEND(candidate->draws, candidate->draw_count) =
				(struct draw){ from, WANT_BIT(i),
					       share_of(&reading->demand->wants[i], name, capacity) };
	}
}

/* A device that is held has consumed its counters. candidate may be NULL. */
static void add_counters(struct stock *stock, const struct published_slice *slice, const json_t *device,
			 bool held, struct candidate *candidate)
{
	const char *name;
	json_t *counter;

	FOR_EACH_JSON(set, json_at(device, "consumesCounters")) {
		json_object_foreach(json_at(set, "counters"), name, counter) {
			struct allowance *from =
				allowance_of(stock, slice, "counter", text_at(set, "counterSet"), name);

			from->used += held ? quantity_amount(counter) : 0;
			if (candidate)
				*APPEND(candidate->draws, candidate->draw_count) =
					(struct draw){ from, ~(want_set)0, quantity_amount(counter) };
		}
	}
}

static void add_taint(const struct demand *demand, const json_t *taint, const char *rule,
		      struct candidate *candidate)
{
	const char *key = text_at(taint, "key");
	bool is_fault = !rule && text_equal(key, UNHEALTHY_TAINT);
	want_set repelled = 0;

	for (size_t i = 0; i < demand->want_count; i++)
		repelled |=
			taint_repels(taint, json_at(demand->wants[i].spec, "tolerations")) ? WANT_BIT(i) : 0;
	if (!repelled)
		return;

	AUTO_FREE char *text = xasprintf("it has the taint %s%s%s", key,
					 rule ? " from the DeviceTaintRule " : "", rule ?: "");
	*(is_fault ? &candidate->dead : &candidate->closed) |= repelled;
	*(is_fault ? &candidate->fault : &candidate->closure) = string_intern(text);
}

/* Until 1.35 a rule could also select by class or by CEL. Those are left to the scheduler. */
static bool rule_selects(const json_t *rule, const struct published_slice *slice, const char *device)
{
	const json_t *selector = json_at(rule, "spec.deviceSelector");

	return selector && !json_at(selector, "deviceClassName") && !json_at(selector, "selectors") &&
	       text_equal(json_text_at(selector, "driver") ?: slice->driver, slice->driver) &&
	       text_equal(json_text_at(selector, "pool") ?: slice->pool, slice->pool) &&
	       text_equal(json_text_at(selector, "device") ?: device, device);
}

static void add_values(const struct demand *demand, const char *driver, const json_t *device,
		       struct candidate *candidate)
{
	if (demand->constraint_count)
		candidate->values = xcalloc(demand->constraint_count, sizeof(*candidate->values));
	for (size_t i = 0; i < demand->constraint_count; i++) {
		AUTO_FREE char *value = attribute_text(driver, device, demand->constraints[i].attribute);

		candidate->values[i] = string_intern(value);
	}
}

static const char *pool_id(const struct published_slice *slice)
{
	AUTO_FREE char *id = xasprintf("%s %s", slice->driver, slice->pool);

	return string_intern(id);
}

static void note_near_miss(const struct demand *demand, struct stock_node *node, const json_t *device)
{
	if (!node->near_miss && demand_misses_by_link(demand, device)) {
		node->near_miss = string_intern(text_at(device, "name"));
		node->near_miss_rail = rail_of(device);
	}
}

/* Returns the new candidate, or NULL if nothing wants the device. node is NULL if it is not one node's. */
static struct candidate *take_device(const struct stock_reading *reading, const struct published_slice *slice,
				     struct stock_node *node, const json_t *device, bool absent)
{
	struct demand *demand = reading->demand;
	const char *name = text_at(device, "name");
	AUTO_FREE char *id = xasprintf("%s %s %s", slice->driver, slice->pool, name);
	const struct device_holders *holding = string_set_value(&reading->stock->holdings, id);
	bool shared = json_true_at(device, "allowMultipleAllocations");
	const struct sighting seen = { slice->driver, slice->node, device, !node || !node->exclusion.reason,
				       !absent && (!holding || shared) };
	want_set reserved, wants = demand_match(demand, &seen, &reserved);

	for (size_t i = 0; !node && i < demand->want_count; i++) {
		if ((wants & WANT_BIT(i)) && !demand->wants[i].doubt)
			demand->wants[i].doubt = xstrdup("it matches devices that belong to no one node");
	}
	if (node && item_with(json_at(device, "taints"), "key", UNHEALTHY_TAINT))
		note_near_miss(demand, node, device);
	if (!node || !(wants | reserved)) {
		add_counters(reading->stock, slice, device, holding, NULL);
		return NULL;
	}

	struct candidate *candidate = APPEND(node->candidates, node->candidate_count);
	*candidate = (struct candidate){ .name = string_intern(name),
					 .pool = pool_id(slice),
					 .rail = rail_of(device),
					 .holders = holding ? holding->holders : NULL,
					 .wants = wants | reserved,
					 .reserved = reserved,
					 .foreign = !text_equal(slice->driver, demand->driver),
					 .shared = shared,
					 .tainted = json_at(device, "taints") != NULL,
					 .absent = absent };
	add_values(demand, slice->driver, device, candidate);
	add_counters(reading->stock, slice, device, holding, candidate);
	if (shared && !candidate->foreign && !absent)
		add_shares(reading, slice, device, holding, candidate);
	FOR_EACH_JSON(taint, json_at(device, "taints"))
		add_taint(demand, taint, NULL, candidate);
	FOR_EACH_JSON(rule, reading->stock->taint_rules) {
		if (rule_selects(rule, slice, name))
			add_taint(demand, json_at(rule, "spec.taint"), text_at(rule, "metadata.name"),
				  candidate);
	}
	return candidate;
}

static void take_report(const struct stock_reading *reading, const struct published_slice *slice,
			struct stock_node *node)
{
	const struct node_report *report = slice->report;

	node->unreported += report->omitted > 0 && report->omitted < INT32_MAX ? report->omitted : 0;
	for (size_t i = 0; i < report->shortfall_count; i++)
		*APPEND(node->shortfalls, node->shortfall_count) = report->shortfalls[i];
	for (size_t i = 0; i < report->device_count; i++) {
		const struct reported_device *device = &report->devices[i];
		const char *closure = device->withheld
					      ?: device->cordoned
						 ? "it is cordoned (see the label nic.dra/cordon)"
						 : NULL;
		struct candidate *candidate =
			device->absent ? take_device(reading, slice, node, device->absent, true) : NULL;

		if (candidate)
			candidate->shared |= device->share_claims > 0;
		if (device->absent && device->unhealthy)
			note_near_miss(reading->demand, node, device->absent);
		node->reasons = node->reasons ?: json_object();
		json_object_set_new(node->reasons, device->name,
				    json_pack("{ss* ss*}", "fault", device->unhealthy, "closure", closure));
	}
}

static void candidate_clear(struct candidate *candidate)
{
	free(candidate->values);
	free(candidate->draws);
}

static void drop_pool(struct stock_node *node, const char *pool, bool ours)
{
	size_t kept = 0;

	for (size_t i = 0; i < node->candidate_count; i++) {
		if (node->candidates[i].pool == pool)
			candidate_clear(&node->candidates[i]);
		else
			node->candidates[kept++] = node->candidates[i];
	}
	node->candidate_count = kept;
	if (ours) {
		node->publishes = false;
		node->shortfall_count = 0;
		node->unreported = 0;
		node->near_miss = NULL;
		json_object_clear(node->reasons);
	}
}

static void take_slice(void *context, const struct published_slice *slice, bool supersedes)
{
	const struct stock_reading *reading = context;
	struct stock_node *node = slice->node ? node_named(reading->stock, slice->node) : NULL;
	bool ours = text_equal(slice->driver, reading->demand->driver);
	const char *name;
	json_t *counter;

	if (node && supersedes)
		drop_pool(node, pool_id(slice), ours);
	if (node && ours) {
		node->slices_due = (node->publishes ? node->slices_due : slice->slice_count) - 1;
		node->publishes = true;
		take_report(reading, slice, node);
	}
	FOR_EACH_JSON(set, json_at(slice->object, "spec.sharedCounters")) {
		json_object_foreach(json_at(set, "counters"), name, counter)
			allowance_of(reading->stock, slice, "counter", text_at(set, "name"), name)->total +=
				quantity_amount(counter);
	}
	FOR_EACH_JSON(device, slice->devices)
		take_device(reading, slice, node, device, false);
}

static const json_t *reasons_of(const struct stock_node *node, const char *device)
{
	return json_object_getn(node->reasons, device, published_nic_length(device));
}

const char *stock_fault(const struct stock_node *node, const char *device)
{
	return device ? json_text_at(reasons_of(node, device), "fault") : NULL;
}

/* Where the cluster has taints, they have said whom a device is kept from, and the report adds only the
 * reason. Elsewhere such a device is absent, or stays for its holder alone. */
static void apply_reasons(const struct stock_node *node, struct candidate *candidate)
{
	const json_t *reasons = reasons_of(node, candidate->name);
	const char *fault = json_text_at(reasons, "fault"), *closure = json_text_at(reasons, "closure");
	bool stays = candidate->holders && !candidate->tainted;
	want_set kept_from = candidate->absent || stays ? candidate->wants : 0;

	if (candidate->foreign || !(fault || closure))
		return;
	/* A shared NIC then shows only the slots or the capacity that are held, and has more. */
	if (stays && (candidate->shared || candidate->name[published_nic_length(candidate->name)])) {
		candidate->shared = true;
		candidate->draw_count = 0;
	}
	if (fault) {
		candidate->dead = candidate->fault ? candidate->dead : kept_from;
		candidate->fault = string_intern(fault);
	}
	if (closure) {
		candidate->closed = candidate->closure ? candidate->closed : kept_from;
		candidate->closure = string_intern(closure);
	}
}

static int hindrance(const struct candidate *candidate)
{
	return !!candidate->dead + 2 * (candidate->holders && !candidate->shared) + 4 * !!candidate->closed +
	       8 * !!candidate->reserved;
}

static int free_first(const void *a, const void *b)
{
	const struct candidate *one = a, *other = b;

	return hindrance(one) - hindrance(other) ?: strverscmp(one->name, other->name);
}

void stock_read(struct inquiry *inquiry, struct demand *demand, struct stock *ret)
{
	struct stock_reading reading = { inquiry, demand, ret };
	const struct slice_visitor visitor = { .visit = take_slice,
					       .context = &reading,
					       .every_driver = true };
	struct error err;

	*ret = (struct stock){ 0 };
	ret->has_nodes = read_nodes(&reading);
	if (!inquiry->fleet->version->kubelet_publishes) {
		ret->has_holders = read_holders(inquiry, ret);
		ret->taint_rules = read_taint_rules(inquiry);
	}
	ret->has_slices = inquiry_note(inquiry, fleet_slices(inquiry->fleet, &visitor, &err), &err) == 0;
	STRING_SET_FOREACH(member, &ret->nodes) {
		struct stock_node *node = member->value;

		for (size_t i = 0; node->reasons && i < node->candidate_count; i++)
			apply_reasons(node, &node->candidates[i]);
		if (node->candidate_count)
			qsort(node->candidates, node->candidate_count, sizeof(*node->candidates), free_first);
	}
	for (struct want *want = demand->wants; want < demand->wants + demand->want_count; want++)
		want->foreign |= want->met_foreign && !want->met_ours;
}

void stock_clear(struct stock *stock)
{
	STRING_SET_FOREACH(member, &stock->nodes) {
		struct stock_node *node = member->value;

		for (size_t i = 0; i < node->candidate_count; i++)
			candidate_clear(&node->candidates[i]);
		free(node->candidates);
		free(node->shortfalls);
		json_decref(node->reasons);
	}
	STRING_SET_FOREACH(member, &stock->holdings) {
		struct device_holders *holding = member->value;

		free(holding->holders);
		json_decref(holding->consumed);
	}
	string_set_free_values(&stock->nodes);
	string_set_free_values(&stock->holdings);
	string_set_free_values(&stock->allowances);
	json_decref(stock->taint_rules);
}
