#include "plugin/fleet/demand.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/fleet/published.h"

#define CLASS_RESOURCE "deviceclass.resource.kubernetes.io/"

static const char *without_domain(const char *driver, const char *name)
{
	return text_starts_with(name, driver) && name[strlen(driver)] == '/' ? name + strlen(driver) + 1
									     : name;
}

char *attribute_text(const char *driver, const json_t *device, const char *name)
{
	const json_t *attributes = json_at(device, "attributes");
	json_t *typed = json_object_get(attributes, name)
				?: json_object_get(attributes, without_domain(driver, name));
	const json_t *value = json_object_iter_value(json_object_iter(typed));

	return value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
}

static struct device_selector *selector_for(struct demand *demand, const char *text)
{
	struct string_member *member = string_set_add(&demand->selectors, text);

	if (!member->value) {
		struct device_selector *selector = member->value = xcalloc(1, sizeof(*selector));

		cel_compile(text, &selector->program, &selector->problem);
	}
	return member->value;
}

/* Whether a term turns every device of a driver away, for the driver alone. */
static bool refuses_driver(const struct cel_program *term, const char *driver)
{
	json_auto_t *bare = json_object();
	const char *text = cel_text(term);
	struct error ignored;

	return strstr(text, "device.driver") && !strstr(text, "device.attributes") &&
	       !strstr(text, "device.capacity") && cel_match(term, driver, bare, &ignored) == CEL_FALSE;
}

static void add_selectors(struct demand *demand, struct want *want, const json_t *list, bool of_class)
{
	FOR_EACH_JSON(entry, list) {
		const char *text = text_at(entry, "cel.expression");
		struct device_selector *selector = selector_for(demand, text);
		const struct cel_program *term;

		if (!selector->program) {
			want->doubt = want->doubt
					      ?: xasprintf("its selector %s cannot be read: %s", text,
							   selector->problem.text);
			continue;
		}
		*APPEND(want->selectors, want->selector_count) =
			(struct want_selector){ selector, of_class, want->sieve_count };
		for (size_t i = 0; (term = cel_term(selector->program, i)); i++) {
			struct sieve *sieve = APPEND(want->sieves, want->sieve_count);

			*sieve = (struct sieve){ term, of_class, .names = cel_attribute_names(term) };
			want->foreign |= of_class && refuses_driver(term, demand->driver);
		}
	}
}

static struct want *add_want(struct demand *demand, const json_t *spec, const char *class_name)
{
	struct want *want = APPEND(demand->wants, demand->want_count);
	const json_t *class = json_object_get(demand->classes, class_name);
	const char *old_driver = json_text_at(class, "driverName"); /* 1.30 */

	*want = (struct want){ .spec = spec,
			       .class_name = class_name,
			       .count = json_int_at(spec, "count", 1),
			       .all = text_equal(text_at(spec, "allocationMode"), "All"),
			       .admin = json_true_at(spec, "adminAccess"),
			       .foreign = old_driver && !text_equal(old_driver, demand->driver) };
	if (!class)
		want->doubt = xasprintf("its class %s could not be read", class_name);
	add_selectors(demand, want, json_at(class, "spec.selectors"), true);
	add_selectors(demand, want, json_at(spec, "selectors"), false);
	return want;
}

static void add_constraint(struct demand *demand, const json_t *entry, size_t first, const char *alias)
{
	const json_t *requests = json_at(entry, "requests");
	const char *distinct = json_text_at(entry, "distinctAttribute");
	struct constraint *constraint = APPEND(demand->constraints, demand->constraint_count);

	*constraint = (struct constraint){ distinct ?: text_at(entry, "matchAttribute"), alias,
					   .distinct = distinct != NULL };
	for (size_t i = first; i < demand->want_count && i < WANTS_MAX; i++) {
		const char *name = demand->wants[i].name;
		AUTO_FREE char *parent = xstrndup(name, strcspn(name, "/"));

		if (!json_array_size(requests) || json_array_has_text(requests, name) ||
		    json_array_has_text(requests, parent))
			constraint->wants |= WANT_BIT(i);
	}
}

/* alias is NULL for the pod's extended resources. */
static void add_request(struct demand *demand, const json_t *request, size_t claim, const char *alias)
{
	json_auto_t *specs = json_incref(json_at(request, "firstAvailable"));
	bool has_alternatives = specs != NULL;
	size_t number = demand->want_count;

	specs = specs ?: json_pack("[O]", json_at(request, "exactly") ?: request); /* 1.33 brought exactly */
	FOR_EACH_JSON(spec, specs) {
		struct want *want = add_want(demand, spec, text_at(spec, "deviceClassName"));

		want->name = xstrdup(text_at(request, "name"));
		if (has_alternatives)
			text_append(&want->name, "/", "%s", text_at(spec, "name"));
		want->title = alias ? xasprintf("request \"%s\" of claim \"%s\"", want->name, alias)
				    : xasprintf("the resource \"%s\"", want->name);
		want->claim = claim;
		want->request = number;
	}
}

static void add_claim(struct demand *demand, const json_t *object, size_t number, const char *alias)
{
	const char *old_class = json_text_at(object, "spec.resourceClassName"); /* 1.30 */
	size_t first = demand->want_count;

	if (old_class)
		add_want(demand, NULL, old_class)->title = xasprintf("claim \"%s\"", alias);
	FOR_EACH_JSON(request, json_at(object, "spec.devices.requests"))
		add_request(demand, request, number, alias);
	FOR_EACH_JSON(entry, json_at(object, "spec.devices.constraints"))
		add_constraint(demand, entry, first, alias);
}

static const char *class_of_resource(const struct demand *demand, const char *resource)
{
	const char *name;
	json_t *class;

	if (text_starts_with(resource, CLASS_RESOURCE))
		return resource + strlen(CLASS_RESOURCE);
	json_object_foreach(demand->classes, name, class) {
		if (text_equal(json_text_at(class, "spec.extendedResourceName"), resource))
			return name;
	}
	return NULL;
}

/* By name, the sum of each resource with a domain that the containers ask for. */
static json_t *extended_resources(const json_t *pod)
{
	json_t *sums = json_object(), *amount;
	const char *name;
	long double count;

	FOR_EACH_JSON(container, json_at(pod, "spec.containers")) {
		json_object_foreach(json_at(container, "resources.limits"), name, amount) {
			json_int_t sum = json_integer_value(json_object_get(sums, name));

			if (strchr(name, '/') && quantity_parse(json_string_value(amount) ?: "", &count) &&
			    count >= 1 && count < INT32_MAX)
				json_object_set_new(sums, name, json_integer(sum + (json_int_t)count));
		}
	}
	return sums;
}

/* Another driver's are left out, since a device plugin may serve them. */
static void add_extended_resources(struct demand *demand, json_t *sums, size_t number)
{
	const char *name;
	json_t *count;

	demand->extended = json_array();
	json_object_foreach(sums, name, count) {
		const char *class = class_of_resource(demand, name);

		if (!class && demand->classes)
			continue;

		json_t *request = json_pack("{ss ss sO}", "name", name, "deviceClassName", class ?: name,
					    "count", count);
		json_array_append_new(demand->extended, request);
		add_request(demand, request, number, NULL);

		struct want *want = &demand->wants[demand->want_count - 1];
		if (want->foreign && !want->doubt)
			want->doubt = xstrdup("a device plugin may serve it");
	}
}

static void keep_class(void *classes, const json_t *class)
{
	json_object_set_new(classes, text_at(class, "metadata.name"), json_deep_copy(class));
}

static json_t *read_classes(struct inquiry *inquiry)
{
	static const char *const keys[] = { "metadata", "name",       "spec",       "selectors",
					    "cel",      "expression", "driverName", "extendedResourceName",
					    NULL };
	const struct fleet_query query = {
		.group = RESOURCE_GROUP,
		.resource = inquiry->fleet->version->kubelet_publishes ? "resourceclasses" : "deviceclasses",
		.keys = keys,
	};
	json_auto_t *classes = json_object();

	return inquiry_list(inquiry, &query, keep_class, classes) < 0 ? NULL : TAKE(classes);
}

void demand_read(struct inquiry *inquiry, struct demand *ret)
{
	json_auto_t *extended = inquiry->node ? json_object() : extended_resources(inquiry->pod);

	*ret = (struct demand){ .driver = inquiry->fleet->driver };
	if (inquiry->claim_count || json_object_size(extended))
		ret->classes = read_classes(inquiry);
	for (size_t i = 0; i < inquiry->claim_count; i++) {
		const struct pod_claim *claim = &inquiry->claims[i];

		if (!json_at(claim->object, "status.allocation"))
			add_claim(ret, claim->object, i, claim->alias);
	}
	add_extended_resources(ret, extended, inquiry->claim_count);
}

static void want_clear(struct want *want)
{
	for (size_t i = 0; i < want->sieve_count; i++) {
		json_decref(want->sieves[i].names);
		string_set_clear(&want->sieves[i].values);
	}
	free(want->sieves);
	free(want->selectors);
	free(want->title);
	free(want->name);
	free(want->failure);
	free(want->doubt);
}

void demand_clear(struct demand *demand)
{
	for (size_t i = 0; i < demand->want_count; i++)
		want_clear(&demand->wants[i]);
	STRING_SET_FOREACH(member, &demand->selectors)
		cel_free(((struct device_selector *)member->value)->program);
	string_set_free_values(&demand->selectors);
	string_set_clear(&demand->attributes);
	free(demand->wants);
	free(demand->constraints);
	json_decref(demand->classes);
	json_decref(demand->extended);
}

/* As CEL's && has it, a false term wins over one that fails. */
static void evaluate(struct device_selector *selector, const char *driver, const json_t *device)
{
	const struct cel_program *term;
	struct error why;

	selector->verdict = CEL_TRUE;
	for (size_t i = 0; selector->verdict != CEL_FALSE && (term = cel_term(selector->program, i)); i++) {
		enum cel_verdict verdict = cel_match(term, driver, device, &why);

		if (verdict == CEL_FALSE || verdict > selector->verdict) {
			selector->verdict = verdict;
			selector->stop = i;
			if (verdict != CEL_FALSE)
				selector->problem = why;
		}
	}
}

/* The first of the want's selectors that is not true, or NULL. */
static const struct want_selector *first_stop(const struct demand *demand, const struct want *want,
					      const char *driver, const json_t *device)
{
	for (size_t i = 0; i < want->selector_count; i++) {
		struct device_selector *selector = want->selectors[i].selector;

		if (selector->round != demand->round)
			evaluate(selector, driver, device);
		selector->round = demand->round;
		if (selector->verdict != CEL_TRUE)
			return &want->selectors[i];
	}
	return NULL;
}

static void count_stop(const struct demand *demand, struct want *want, const struct want_selector *stop,
		       const struct sighting *seen)
{
	const struct device_selector *selector = stop->selector;
	struct sieve *sieve = &want->sieves[stop->first_sieve + selector->stop];

	if (selector->verdict == CEL_UNKNOWN && !want->doubt)
		want->doubt = xasprintf("the outcome of its selector %s is not known: %s",
					cel_text(sieve->term), selector->problem.text);
	if (selector->verdict == CEL_FAILS && seen->is_free && want->failed++ == 0) {
		want->fails = sieve->term;
		want->failure = xasprintf("%s on %s: %s", text_at(seen->device, "name"),
					  seen->node ?: "any node", selector->problem.text);
	}
	if (!text_equal(seen->driver, demand->driver))
		return;
	sieve->stopped++;
	if (string_set_count(&sieve->values) >= SIEVE_VALUES)
		return;
	FOR_EACH_JSON(entry, sieve->names) {
		const char *name = json_string_value(entry);
		AUTO_FREE char *value = attribute_text(seen->driver, seen->device, name);
		AUTO_FREE char *pair = value ? xasprintf("%s = %s", name, value) : NULL;

		if (pair)
			string_set_add(&sieve->values, pair);
	}
}

double quantity_amount(const json_t *quantity)
{
	long double amount = 0;

	quantity_parse(json_string_value(json_at(quantity, "value") ?: quantity) ?: "", &amount);
	return (double)amount;
}

static bool lacks_capacity(const struct want *want, const json_t *device)
{
	const char *name;
	json_t *asked;

	json_object_foreach(json_at(want->spec, "capacity.requests"), name, asked) {
		const json_t *capacity = json_object_get(json_at(device, "capacity"), name);

		if (!capacity || quantity_amount(asked) > quantity_amount(capacity))
			return true;
	}
	return false;
}

static want_set match_as_unreserved(struct demand *demand, const struct sighting *seen)
{
	json_auto_t *device = json_deep_copy(seen->device);
	want_set wants = 0;

	json_object_del(json_at(device, "attributes"), "reserved");
	demand->round++;
	for (size_t i = 0; i < demand->want_count; i++)
		wants |= first_stop(demand, &demand->wants[i], seen->driver, device) ? 0 : WANT_BIT(i);
	return wants;
}

want_set demand_match(struct demand *demand, const struct sighting *seen, want_set *ret_reserved)
{
	bool ours = text_equal(seen->driver, demand->driver);
	want_set wants = 0;
	want_set unreserved =
		ours && published_true(seen->device, "reserved") ? match_as_unreserved(demand, seen) : 0;
	const char *name;
	json_t *value;

	demand->round++;
	for (size_t i = 0; i < demand->want_count; i++) {
		struct want *want = &demand->wants[i];
		const struct want_selector *stop = first_stop(demand, want, seen->driver, seen->device);

		if (stop && !(unreserved & WANT_BIT(i))) {
			if (seen->counts)
				count_stop(demand, want, stop, seen);
		} else if (lacks_capacity(want, seen->device)) {
			want->too_small += seen->counts;
			unreserved &= ~WANT_BIT(i);
		} else {
			wants |= stop ? 0 : WANT_BIT(i);
			want->matched += seen->counts;
			*(ours ? &want->met_ours : &want->met_foreign) = true;
		}
	}
	if (ours && !wants) {
		json_object_foreach(json_at(seen->device, "attributes"), name, value)
			string_set_add(&demand->attributes, name);
	}
	*ret_reserved = unreserved & ~wants;
	return wants;
}

static bool reads_link(const struct demand *demand, const struct sieve *sieve)
{
	static const char *const of_link[] = { "speedMbps", "pcieWidth", "switch", "switchPort" };

	FOR_EACH_JSON(name, sieve->names) {
		for (size_t i = 0; i < ARRAY_SIZE(of_link); i++) {
			if (text_equal(without_domain(demand->driver, json_string_value(name)), of_link[i]))
				return true;
		}
	}
	return false;
}

bool demand_misses_by_link(const struct demand *demand, const json_t *device)
{
	struct error ignored;

	for (const struct want *want = demand->wants; want < demand->wants + demand->want_count; want++) {
		bool by_link = false, otherwise = false;

		for (size_t i = 0; !otherwise && i < want->sieve_count; i++) {
			if (cel_match(want->sieves[i].term, demand->driver, device, &ignored) != CEL_TRUE)
				*(reads_link(demand, &want->sieves[i]) ? &by_link : &otherwise) = true;
		}
		if (by_link && !otherwise)
			return true;
	}
	return false;
}

bool want_names_group(const struct demand *demand, const struct want *want, const char *group)
{
	json_auto_t *member = json_pack("{s{s{so*}}}", "attributes", "group", "string", json_text(group));
	json_auto_t *stranger = json_pack("{s{s{ss}}}", "attributes", "group", "string", "");
	struct error ignored;

	for (size_t i = 0; i < want->sieve_count; i++) {
		const struct cel_program *term = want->sieves[i].term;

		if (cel_match(term, demand->driver, member, &ignored) == CEL_TRUE &&
		    cel_match(term, demand->driver, stranger, &ignored) == CEL_FALSE)
			return true;
	}
	return false;
}
