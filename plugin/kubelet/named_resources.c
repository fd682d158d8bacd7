#include "plugin/kubelet/named_resources.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "plugin/model/offer.h"

/* 1.30 sets no limit on the instances in a slice, and has no generations: the kubelet rewrites slices one
 * at a time, in any order, so a device could be in two of them for a moment and be allocated twice. So
 * there is one slice for as long as etcd's 1.5 MiB can hold it, which is well over 1,024 VFs. */
#define MODEL_BYTES_MAX (1300 * 1024)
/* The kubelet takes messages of up to 4 MiB. */
#define MODELS_MAX 3
/* Of one claim. Parsed, they can take 80 times as much. */
#define PARAMETER_BYTES_MAX (128 * 1024)

static bool has_standard_domain(const char *attribute)
{
	return text_starts_with(attribute, "resource.kubernetes.io/") ||
	       text_starts_with(attribute, "dra.net/") || text_starts_with(attribute, "k8s.cni.cncf.io/");
}

/* Whether a word starts at name[i], as in "pci|Bus|ID", "RDMA|Device" and "rail_|id". */
static bool starts_word(const unsigned char *name, size_t i)
{
	if (!isalnum(name[i - 1]))
		return true;
	return isupper(name[i]) && (!isupper(name[i - 1]) || islower(name[i + 1]));
}

char *named_resources_spell(struct arena *arena, const char *attribute)
{
	const char *slash = strchr(attribute, '/');
	const unsigned char *name = (const unsigned char *)(slash ? slash + 1 : attribute);
	char *spelled = arena_array(arena, strlen(attribute) + 1, 2), *end = spelled;

	if (slash && !has_standard_domain(attribute)) {
		for (const char *at = attribute; at < slash; at++)
			*end++ = (char)tolower((unsigned char)*at);
		*end++ = '.';
	}

	const char *first_word = end;

	for (size_t i = 0; name[i]; i++) {
		if (!isalnum(name[i]))
			continue;
		if (end > first_word && starts_word(name, i))
			*end++ = '-';
		*end++ = (char)tolower(name[i]);
	}
	return text_is_dns_subdomain(spelled) ? spelled : NULL;
}

static Named__Value *make_value(struct arena *arena, const struct attribute *attribute)
{
	Named__Value *value = message_new(arena, &named__value__descriptor);

	switch (attribute->type) {
	case ATTRIBUTE_STRING:
		value->text = attribute->string;
		break;
	case ATTRIBUTE_INT:
		value->has_number = true;
		value->number = attribute->number;
		break;
	case ATTRIBUTE_BOOL:
		value->has_flag = true;
		value->flag = attribute->flag;
		break;
	}
	return value;
}

static bool has_attribute(const Named__Instance *instance, const char *name)
{
	for (size_t i = 0; i < instance->n_attributes; i++) {
		if (text_equal(instance->attributes[i]->name, name))
			return true;
	}
	return false;
}

static Named__Instance *make_instance(struct arena *arena, const struct offer *offer)
{
	const struct device *device = offer->device;
	Named__Instance *instance = message_new(arena, &named__instance__descriptor);

	instance->name = arena_text(arena, offer->name);
	MESSAGE_RESERVE(arena, instance->attributes, device->attribute_count);
	for (size_t i = 0; i < device->attribute_count; i++) {
		char *name = named_resources_spell(arena, device->attributes[i].name);

		/* One bad or repeated name, and the API server would refuse the whole slice. */
		if (!name || has_attribute(instance, name))
			continue;

		Named__Attribute *attribute = message_new(arena, &named__attribute__descriptor);

		attribute->name = name;
		attribute->value = make_value(arena, &device->attributes[i]);
		instance->attributes[instance->n_attributes++] = attribute;
	}
	return instance;
}

static Named__Instances *add_model(struct arena *arena, Named__List *message, size_t capacity)
{
	Named__Model *model = message_new(arena, &named__model__descriptor);

	model->named = message_new(arena, &named__instances__descriptor);
	MESSAGE_RESERVE(arena, model->named->instances, capacity);
	message->models[message->n_models++] = model;
	return model->named;
}

Named__List *named_resources_list(struct arena *arena, const struct device_list *list)
{
	AUTO_FREE struct offer *offers = NULL;
	size_t count = offers_make(list, (struct cluster_features){ 0 }, &offers), used = 0;
	Named__List *message = message_new(arena, &named__list__descriptor);
	Named__Instances *model = NULL;

	MESSAGE_RESERVE(arena, message->models, MODELS_MAX);
	for (size_t i = 0; i < count; i++) {
		Named__Instance *instance = make_instance(arena, &offers[i]);
		size_t size = named__instance__get_packed_size(instance) + 3; /* with its tag and length */

		if (!model || used + size > MODEL_BYTES_MAX) {
			if (message->n_models == MODELS_MAX) {
				log_warn("a 1.30 kubelet can take only %zu of the %zu devices; "
					 "exclude some, or lower share.claims",
					 i, count);
				break;
			}
			model = add_model(arena, message, count - i);
			used = 0;
		}
		model->instances[model->n_instances++] = instance;
		used += size;
	}
	return message;
}

/* Appends the parameters to the array, unless they are absent or null. */
static int add_parameters(json_t *config, const Named__Parameters *parameters, const char *owner,
			  struct error *err)
{
	json_error_t problem;

	if (!parameters || parameters->json.len == 0)
		return 0;

	json_auto_t *value = json_loadb((const char *)parameters->json.data, parameters->json.len,
					JSON_DECODE_ANY, &problem);

	if (!value)
		return error_set(err, -EINVAL, "the %s's vendor parameters are not JSON: %s", owner,
				 problem.text);
	if (!json_is_null(value))
		json_array_append(config, value);
	return 0;
}

static int add_results(struct allocation *allocation, const Named__Handle *handle, struct error *err)
{
	json_auto_t *of_class = json_array();
	json_auto_t *of_claim = json_array();
	int rc = add_parameters(of_class, handle->class_parameters, "class", err);

	rc = rc ?: add_parameters(of_claim, handle->claim_parameters, "claim", err);
	for (size_t i = 0; rc == 0 && i < handle->n_results; i++) {
		const Named__ResultModel *model = handle->results[i]->model;

		if (!handle->node || !model || !model->named || !model->named->name)
			return error_set(err, -EINVAL,
					 "the allocation names no node or no device; "
					 "each request of the claim needs a namedResources selector");

		struct allocation_result *result = allocation_add(allocation);

		result->pool = xstrdup(handle->node);
		result->device = xstrdup(model->named->name);
		json_array_extend(result->class_config, of_class);
		json_array_extend(result->claim_config, of_claim);
		rc = add_parameters(result->claim_config, handle->results[i]->request_parameters, "request",
				    err);
	}
	return rc;
}

static size_t size_of(const Named__Parameters *parameters)
{
	return parameters ? parameters->json.len : 0;
}

static size_t parameter_bytes(Named__Handle *const *handles, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++) {
		size += size_of(handles[i]->class_parameters) + size_of(handles[i]->claim_parameters);
		for (size_t j = 0; j < handles[i]->n_results; j++)
			size += size_of(handles[i]->results[j]->request_parameters);
	}
	return size;
}

int named_resources_allocation(Named__Handle *const *handles, size_t count, struct allocation **ret,
			       struct error *err)
{
	AUTO(drop_allocation) struct allocation *allocation = allocation_new();

	if (parameter_bytes(handles, count) > PARAMETER_BYTES_MAX)
		return error_set(err, -EFBIG, "its vendor parameters are past the limit of %d KiB",
				 PARAMETER_BYTES_MAX / 1024);
	for (size_t i = 0; i < count; i++) {
		int rc = add_results(allocation, handles[i], err);

		if (rc < 0)
			return rc;
	}
	*ret = TAKE(allocation);
	return 0;
}
