/* What people write: claim parameters, the node config, kubeconfigs and other plugins' configs. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/ip_config.h"
#include "plugin/apiserver/exec_plugin.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/node_config.h"
#include "plugin/config/yaml.h"
#include "plugin/import/import.h"
#include "tests/fuzz/fuzz.h"

static const struct group *tenant_group(void)
{
	static const char text[] =
		"{apiVersion: nic.dra/v1, kind: NodeConfig, groups: [{name: g, select: {types: vf},"
		" allow: {vlans: 100-199, qos: 0-3, vlanProtos: 802.1q, mac: true, pkeys: 0x10-0x1f,"
		" addresses: [192.0.2.0/24, '2001:db8::/64']}}]}";
	static struct node_config *config;
	struct error err;

	PROMISE(config || node_config_parse("group", text, strlen(text), &config, &err) == 0);
	return node_config_group(config, "g");
}

static void check_plain(const json_t *value)
{
	const char *key;
	json_t *member;
	size_t i;

	if (json_is_string(value))
		PROMISE(strlen(json_string_value(value)) == json_string_length(value) &&
			fuzz_is_line(json_string_value(value)));
	json_array_foreach(value, i, member)
		check_plain(member);
	json_object_foreach((json_t *)value, key, member) {
		PROMISE(fuzz_is_line(key) && !strchr(key, '/') && !strstr(key, ".."));
		check_plain(member);
	}
}

/* What tenant_group() allows a claim that has no class. */
static void check_within_group(const json_t *config)
{
	json_int_t vlan = json_int_at(config, "vf.vlan", 100);

	PROMISE(vlan >= 100 && vlan <= 199 && json_int_at(config, "vf.qos", 0) <= 3);
	PROMISE(!json_true_at(config, "vf.trust") && !json_is_false(json_at(config, "vf.spoofCheck")));
	PROMISE(!json_true_at(config, "rdma.umad") && !json_true_at(config, "rdma.issm"));
	PROMISE(!text_equal(json_text_at(config, "attach"), "vfio") && !json_at(config, "vf.guid"));
}

/* {"class": [NicConfig], "claim": [NicConfig], "ambiguous": [NicConfig], "shared": bool} */
int fuzz_parameters(struct bytes input, struct error *err)
{
	json_auto_t *layers = NULL, *config = NULL, *found = json_object();
	int rc = fuzz_json(input, &layers, err);
	const struct nic_config_sources sources = { .group = tenant_group(),
						    .class_config = json_at(layers, "class"),
						    .claim_config = json_at(layers, "claim"),
						    .ambiguous_config = json_at(layers, "ambiguous"),
						    .shared = json_true_at(layers, "shared"),
						    .on_vfio = json_true_at(layers, "onVfio"),
						    .admin = json_true_at(layers, "admin") };

	if (rc < 0 || (rc = nic_config_resolve(&sources, &config, err)) < 0)
		return rc;
	check_plain(config);
	PROMISE(text_is_ifname(json_text_at(config, "interface.name") ?: "net1"));
	if (!sources.class_config)
		check_within_group(config);

	AUTO(nic_settings_clear) struct nic_settings settings = { 0 };
	AUTO(nic_original_clear) struct nic_original original = { 0 };
	nic_settings_read(&settings, config);
	nic_original_read(&original, found);

	AUTO(ip_config_clear) struct ip_config made = ip_config_make(&settings, &original, 2);
	return 0;
}

static int print(const json_t *value, char **ret, size_t *ret_size, struct error *err)
{
	FILE *out = open_memstream(ret, ret_size);
	int rc = yaml_print(out, value, err);

	fclose(out);
	return rc;
}

int fuzz_node_config(struct bytes input, struct error *err)
{
	const struct selector_subject vf = {
		.type = "vf",
		.pci_address = "0000:3b:00.2",
		.vendor = "15b3",
		.device = "101e",
		.driver = "mlx5_core",
		.pf_name = "ens1f0",
		.pf_pci_address = "0000:3b:00.0",
		.index = 1,
		.link_type = "ethernet",
		.pkey = "0x8001",
		.if_names = (const char *const[]){ "ens1f0v1", NULL },
		.rdma_devices = (const char *const[]){ "mlx5_2", NULL },
	};
	json_auto_t *labels = json_pack("{ss}", "rack", "a");
	AUTO(drop_node_config) struct node_config *config = NULL;
	const struct group *group;
	int rc = node_config_parse("node.yaml", input.data, input.size, &config, err);

	if (rc < 0)
		return rc;
	node_config_excludes(config, &vf, labels);
	node_config_group_for(config, &vf, labels);
	node_config_group_for_pf(config, &vf, labels);
	json_decref(node_config_attributes(config, &vf, labels));
	for (size_t i = 0; (group = node_config_group_at(config, i)); i++) {
		json_auto_t *merged = NULL;
		struct error ignored;

		PROMISE(node_config_group(config, group->name) == group && fuzz_is_line(group->name));
		group_admits(group, "team");
		nic_config_resolve(&(struct nic_config_sources){ .group = group }, &merged, &ignored);
		check_plain(merged);
	}
	return 0;
}

/* It stops short of credentials_complete(), which opens the files that the input names. */
int fuzz_kubeconfig(struct bytes input, struct error *err)
{
	AUTO(credentials_clear) struct credentials credentials = { .of_person = true };
	json_auto_t *merged = json_object();

	while (input.size) {
		const struct bytes file = fuzz_part(&input);
		json_auto_t *document = NULL;
		int rc = yaml_parse("config", file.data, file.size, &document, NULL, err);

		rc = rc ?: kubeconfig_merge(merged, document, "/kube/config", err);
		if (rc < 0)
			return rc;
	}
	return kubeconfig_resolve(merged, &credentials, err);
}

/* What a credential plugin prints. None is run. */
int fuzz_credential(struct bytes input, struct error *err)
{
	AUTO(credentials_clear) struct credentials credentials = { 0 };
	json_auto_t *exec = json_pack("{ss ss ss}", "apiVersion", "client.authentication.k8s.io/v1",
				      "command", "login", "interactiveMode", "Never");
	int rc = exec_plugin_read(exec, NULL, &credentials.plugin, err);

	rc = rc ?: exec_plugin_take_output(input.data, input.size, &credentials, err);
	PROMISE(!credentials.token || fuzz_is_line(credentials.token));
	return rc;
}

int fuzz_import(struct bytes input, struct error *err)
{
	const struct import_options options = { "nic.dra",
						.resource_api = input.size % 2 ? "v1" : "v1alpha2" };
	AUTO_FREE char *path = xasprintf("%s/import.yaml", fuzz_scratch());
	AUTO(import_result_clear) struct import_result result = { 0 };
	json_t *item;
	size_t i;

	PROMISE(file_replace(path, input.data, input.size, 0600, FILE_VOLATILE, err) == 0);

	int rc = import_files(&options, (char *[]){ path, NULL }, &result, err);
	json_auto_t *documents = json_pack("[O*]", result.node_config);

	json_array_extend(documents, result.classes);
	json_array_foreach(result.report, i, item)
		PROMISE(fuzz_is_line(json_string_value(item)));
	json_array_foreach(documents, i, item) {
		AUTO_FREE char *text = NULL;
		json_auto_t *again = NULL;
		size_t size;

		PROMISE(print(item, &text, &size, err) == 0);
		PROMISE(yaml_parse("output", text, size, &again, NULL, err) == 0 && json_equal(item, again));
	}
	return rc;
}
