#include "nic/setting_steps.h"

#include "base/json.h"
#include "nic/pod_child.h"
#include "nic/pod_lease.h"
#include "nic/pod_tuning.h"

#define IN_IP_CONFIG(step) .in_ip_config = (step)
#define ON_POD_LINK(step) .on_pod_link = (step)
#define ON_PF .elsewhere = true
#define READ_IN(file) .elsewhere = true

#define STEP(path, apply) { path, apply },
#define GENERAL(member, key, storage, type, who, apply, undo) STEP(key, apply)
#define INTERFACE(member, key, storage, type, who, apply, undo) STEP("interface." key, apply)
#define ETHTOOL(member, key, storage, type, who, apply, undo) STEP("interface.ethtool." key, apply)
#define VF(member, key, storage, type, who, apply, undo) STEP("vf." key, apply)
#define RDMA(member, key, storage, type, who, apply, undo) STEP("rdma." key, apply)

// clang-format off
static const struct setting_step {
	const char *path;
	void (*in_ip_config)(struct ip_config *config);
	int (*on_pod_link)(const struct pod_setup *setup, struct error *err);
	bool elsewhere;
} steps[] = {
	GENERAL_SETTINGS(GENERAL)
	INTERFACE_SETTINGS(INTERFACE)
	ETHTOOL_SETTINGS(ETHTOOL)
	VF_SETTINGS(VF)
	RDMA_SETTINGS(RDMA)
};
// clang-format on

static bool is_given(const struct nic_settings *settings, const struct setting_step *step)
{
	return json_at(settings->json, step->path);
}

void setting_steps_fill_ip_config(struct ip_config *config)
{
	for (const struct setting_step *step = steps; step < steps + ARRAY_SIZE(steps); step++)
		if (step->in_ip_config && is_given(config->settings, step))
			step->in_ip_config(config);
}

int setting_steps_set_pod_link(const struct pod_setup *setup, struct error *err)
{
	for (const struct setting_step *step = steps; step < steps + ARRAY_SIZE(steps); step++) {
		int rc = step->on_pod_link && is_given(setup->config->settings, step)
				 ? step->on_pod_link(setup, err)
				 : 0;

		if (rc < 0)
			return error_wrap(err, rc, "%s", step->path);
	}
	return 0;
}
