#include "settings/settings.h"

#include "base/json.h"
#include "base/text.h"

static const char *const attach_names[] = {
	[ATTACH_POD] = "pod", [ATTACH_CNI] = "cni", [ATTACH_VFIO] = "vfio", [ATTACH_NONE] = "none"
};
static const char *const numa_names[] = { [NUMA_WARN] = "warn", [NUMA_REQUIRE] = "require" };

#define READ_TEXT(value) json_string_value(value)
#define READ_NUMBER(value) (json_is_integer(value) ? (int)json_integer_value(value) : -1)
#define READ_FLAG(value) json_is_true(value)
#define READ_OPT_OUT(value) json_is_false(value)
#define READ_JSON(value) (value)
#define READ_ATTACH(value) text_position(json_string_value(value), attach_names, ARRAY_SIZE(attach_names))
#define READ_NUMA(value) text_position(json_string_value(value), numa_names, ARRAY_SIZE(numa_names))

static const json_t *given(struct nic_settings *settings, const json_t *section, const char *key,
			   unsigned undo)
{
	const json_t *value = json_object_get(section, key);

	settings->undo |= value ? undo : 0;
	return value;
}

#define READ_ROW(member, key, storage, type, who, apply, undo)                                               \
	value = given(settings, section, key, undo);                                                         \
	into->member = READ_##storage(value);

#define READ_SECTION(rows, members, object)                                                                  \
	do {                                                                                                 \
		const json_t *section = (object), *value;                                                    \
		__auto_type into = (members);                                                                \
		rows(READ_ROW)                                                                               \
	} while (0)

void nic_settings_refresh(struct nic_settings *settings)
{
	const json_t *json = settings->json;

	settings->undo = 0;
	READ_SECTION(GENERAL_SETTINGS, settings, json);
	READ_SECTION(INTERFACE_SETTINGS, &settings->interface, json_at(json, "interface"));
	READ_SECTION(ETHTOOL_SETTINGS, &settings->interface.ethtool, json_at(json, "interface.ethtool"));
	READ_SECTION(VF_SETTINGS, &settings->vf, json_at(json, "vf"));
	READ_SECTION(RDMA_SETTINGS, &settings->rdma, json_at(json, "rdma"));
	settings->pool_gateway = json_at(json, "interface.poolGateway");
}

size_t setting_count(const json_t *texts)
{
	return json_is_string(texts) ? 1 : json_array_size(texts);
}

const char *setting_text(const json_t *texts, size_t index)
{
	return json_string_value(json_is_string(texts) && index == 0 ? texts : json_array_get(texts, index));
}

void nic_settings_read(struct nic_settings *settings, json_t *json)
{
	settings->json = json_incref(json);
	nic_settings_refresh(settings);
}

void nic_settings_clear(struct nic_settings *settings)
{
	json_decref(TAKE(settings->json));
}

void nic_settings_set_attach(struct nic_settings *settings, enum attach attach)
{
	json_set_text(settings->json, "attach", attach_names[attach]);
	nic_settings_refresh(settings);
}

bool interface_name_is_pattern(const char *name)
{
	return name && text_ends_with(name, NAME_NUMBER);
}

void nic_settings_set_interface_name(struct nic_settings *settings, const char *name)
{
	json_set_text(json_ensure_object(settings->json, "interface"), "name", name);
	nic_settings_refresh(settings);
}

void nic_settings_set_vf_address(struct nic_settings *settings, const char *key, const char *address)
{
	json_set_text(json_at(settings->json, "vf"), key, address);
	nic_settings_refresh(settings);
}

void nic_settings_make_passive(struct nic_settings *settings)
{
	json_object_del(settings->json, "interface");
	json_object_del(settings->json, "vf");
	json_object_del(json_at(settings->json, "rdma"), "trafficClass");
	nic_settings_set_attach(settings, ATTACH_NONE);
}

const json_t *nic_settings_for_pf(const struct nic_settings *settings)
{
	const json_t *vf = json_at(settings->json, "vf");

	return json_object_size(vf) ? vf : NULL;
}

const char *attach_name(enum attach attach)
{
	return attach_names[attach];
}
