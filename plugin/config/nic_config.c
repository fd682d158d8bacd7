#include "plugin/config/nic_config.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/interface_check.h"
#include "plugin/config/nic_schema.h"
#include "plugin/config/node_config.h"
#include "plugin/config/setting_access.h"
#include "plugin/config/shared_nic.h"
#include "plugin/config/tenant.h"
#include "settings/settings.h"

struct merged {
	json_t *config;
	/* Its addresses or name are meant for attach: vfio too. Those before that were meant for a link. */
	bool addresses_for_vfio, name_for_vfio;
	bool mtu_for_cni;      /* An entry has both, or the claim has the MTU. */
	bool claim_by_ordinal; /* The administrator's byOrdinal is only for the claims that have a pool. */
};

static bool has_addresses_or_pool(const json_t *config)
{
	return json_at(config, "interface.pool") || json_array_size(json_at(config, "interface.addresses"));
}

/* Mappings merge key by key, and all else is replaced. */
static void merge(struct merged *merged, const json_t *layer)
{
	static const char *const address_keys[] = { "addresses", "pool", "inherit", "dhcp" };
	json_auto_t *copy = json_deep_copy(layer);
	json_t *interface = json_at(merged->config, "interface");

	if (interface_chooses_addresses(json_at(layer, "interface")))
		for (size_t i = 0; i < ARRAY_SIZE(address_keys); i++)
			json_object_del(interface, address_keys[i]);
	if (json_at(layer, "interface.child")) /* Its keys depend on its type. */
		json_object_del(interface, "child");
	json_object_update_recursive(merged->config, copy);

	bool vfio = text_equal(json_text_at(merged->config, "attach"), "vfio");

	if (has_addresses_or_pool(layer))
		merged->addresses_for_vfio = vfio;
	if (json_at(layer, "interface.name"))
		merged->name_for_vfio = vfio;
	merged->mtu_for_cni |=
		json_at(layer, "interface.mtu") && text_equal(json_text_at(layer, "attach"), "cni");
}

static int read_layer(const json_t *layers, size_t index, json_t **ret, struct error *err)
{
	struct config_node at = { .value = json_array_get(layers, index) };

	return schema_read(&nic_schema_document, &at, ret, err);
}

static int check_ambiguous(const struct nic_config_sources *sources, struct error *err)
{
	for (size_t i = 0; i < json_array_size(sources->ambiguous_config); i++) {
		json_auto_t *layer = NULL;
		int rc = read_layer(sources->ambiguous_config, i, &layer, err);

		if (rc < 0)
			return rc;

		const char *path = tenant_guarded_setting(sources, layer);
		if (path)
			return error_set(err, -EPERM,
					 "%s: the claim uses several classes, and this cluster's scheduler "
					 "does not say which request the setting is for; write one claim for "
					 "each class",
					 path);
	}
	return 0;
}

static int merge_class(const struct nic_config_sources *sources, struct merged *admin, struct error *err)
{
	for (size_t i = 0; i < json_array_size(sources->class_config); i++) {
		json_auto_t *layer = NULL;
		int rc = read_layer(sources->class_config, i, &layer, err);

		if (rc < 0)
			return rc;
		merge(admin, layer);
	}
	return check_ambiguous(sources, err);
}

/* Adds the claim's layers to what the group and the class said. */
static int merge_claim(const struct nic_config_sources *sources, struct merged *merged, struct error *err)
{
	json_t *config = merged->config;
	json_auto_t *admin = json_deep_copy(config);
	json_auto_t *asked = json_object();
	struct config_node at = { .value = asked };

	for (size_t i = 0; i < json_array_size(sources->claim_config); i++) {
		json_auto_t *layer = NULL;
		int rc = read_layer(sources->claim_config, i, &layer, err);

		rc = rc ?: tenant_check(sources, admin, layer, err);
		if (rc < 0)
			return rc;
		merge(&(struct merged){ .config = asked }, layer);
		merge(merged, layer);
	}
	merged->addresses_for_vfio |= has_addresses_or_pool(asked);
	merged->name_for_vfio |= json_at(asked, "interface.name") != NULL;
	merged->mtu_for_cni |= json_at(asked, "interface.mtu") != NULL;
	merged->claim_by_ordinal = json_true_at(asked, "interface.byOrdinal");
	if (json_true_at(asked, "interface.verify") && !json_at(config, "attach"))
		json_set_text(config, "attach", "pod"); /* A claim that asks for it must not go without. */
	return nic_schema_check_attach(&at, asked, json_text_at(config, "attach"), err);
}

/* It comes after the claim's checks, so that one config suits both kinds of function. */
static void keep_vfio(const struct nic_config_sources *sources, struct merged *merged)
{
	const json_t *defaults = sources->group ? sources->group->defaults : NULL;
	bool for_vfio = sources->on_vfio || text_equal(json_text_at(defaults, "attach"), "vfio");
	struct nic_settings settings;

	if (!for_vfio || sources->shared)
		return;
	nic_settings_read(&settings, merged->config);
	if (settings.keep_vfio && settings.attach != ATTACH_CNI && settings.attach != ATTACH_VFIO) {
		merged->addresses_for_vfio = merged->name_for_vfio = settings.attach != ATTACH_NONE;
		nic_settings_set_attach(&settings, ATTACH_VFIO);
	}
	nic_settings_clear(&settings);
}

/* A link keeps the first two flags when it moves, and has the third unasked, so false asks for something. */
static bool asks_nothing(const char *key, const json_t *value)
{
	return interface_value_cancels(value) && !text_equal(key, "promiscuous") &&
	       !text_equal(key, "allMulticast") && !text_equal(key, "gatewayRoute");
}

bool nic_config_wants_link(const json_t *config)
{
	const char *key;
	json_t *value;

	json_object_foreach(json_at(config, "interface"), key, value)
		if (!asks_nothing(key, value) && !text_equal(key, "verify"))
			return true;
	return false;
}

/* Removes what only served to cancel an earlier layer. */
static void prune(const struct merged *merged)
{
	static const char *const need_verbs[] = { "umad", "issm", "trafficClass" };
	json_t *config = merged->config;
	const char *attach = json_text_at(config, "attach"), *key;
	json_t *interface = json_at(config, "interface"), *value;
	void *next;

	/* A group's or a class's interface settings are for the claims that attach one. */
	json_object_foreach_safe(interface, next, key, value) {
		bool for_cni = merged->mtu_for_cni && text_equal(attach, "cni") && text_equal(key, "mtu");

		if ((!interface_suits_attach(key, attach) && !for_cni) || asks_nothing(key, value))
			json_object_del(interface, key);
	}
	if (text_equal(attach, "vfio") && !merged->addresses_for_vfio) {
		json_object_del(interface, "addresses");
		json_object_del(interface, "pool");
	}
	if (text_equal(attach, "vfio") && !merged->name_for_vfio &&
	    !interface_name_is_pattern(json_text_at(interface, "name")))
		json_object_del(interface, "name");

	for (size_t i = 0; json_is_false(json_at(config, "rdma.verbs")) && i < ARRAY_SIZE(need_verbs); i++)
		json_object_del(json_at(config, "rdma"), need_verbs[i]);
	if (!interface_has_pool(interface) && !merged->claim_by_ordinal)
		json_object_del(interface, "byOrdinal");
	json_object_foreach_safe(config, next, key, value) {
		if (access_is_section(key) && !json_object_size(value))
			json_object_del(config, key);
	}
}

/* Layers that are each sound may still contradict each other, or leave a gap. */
static int check_whole(const json_t *config, const struct nic_config_sources *sources, json_t **ret,
		       struct error *err)
{
	static const char *const need_vlan[] = { "vf.qos", "vf.vlanProto" };
	struct config_node at = { .value = config }, interface = config_node_member(&at, "interface");

	for (size_t i = 0; i < ARRAY_SIZE(need_vlan); i++) {
		if (json_at(config, need_vlan[i]) && !json_at(config, "vf.vlan"))
			return error_set(err, -EINVAL, "%s: needs vf.vlan; set that too", need_vlan[i]);
	}

	/* Admin access attaches nothing, so an attach mode that only pods cannot have does no harm. */
	int rc = !sources->shared ? 0
		 : sources->admin ? shared_nic_check_defaults(&at, config, err)
				  : shared_nic_check_merged(&at, config, err);
	if (rc == 0 && !sources->admin)
		rc = interface_check_complete(&interface, interface.value, err);
	return rc ?: schema_read(&nic_schema_settings, &at, ret, err);
}

int nic_config_resolve(const struct nic_config_sources *sources, json_t **ret, struct error *err)
{
	json_auto_t *config = json_object();
	struct merged merged = { .config = config };

	if (sources->group && sources->group->defaults)
		merge(&merged, sources->group->defaults);

	int rc = merge_class(sources, &merged, err);
	if (rc < 0)
		return error_wrap(err, rc, "the class's NicConfig");
	rc = merge_claim(sources, &merged, err);
	if (rc < 0)
		return error_wrap(err, rc, "the claim's NicConfig");
	keep_vfio(sources, &merged);
	prune(&merged);
	rc = check_whole(config, sources, ret, err);
	if (rc < 0)
		return error_wrap(err, rc, "the NicConfig of group, class and claim together");
	return 0;
}
