/* A step for each row of VF_SETTINGS. The link stays on the host as it is, and nothing is sent through it. */
#include <stdlib.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"
#include "plugin/qualify/picture.h"
#include "plugin/qualify/step.h"
#include "sysfs/guids.h"

#define SAMPLE_VLAN 3917 /* below the ranges that switches keep for themselves */

/* A sample is a NicConfig's vf. It differs from what the VF has now, so that a driver which ignores it is
 * found out. A row with no sample does not compile. */
struct vf_sample {
	const char *key;
	json_t *(*make)(const json_t *now);
};

static int other_than(const json_t *now, const char *key, int wanted, int otherwise)
{
	return json_int_at(now, key, 0) == wanted ? otherwise : wanted;
}

/* Locally administered and random, so that it is nobody's. */
static struct address_text random_address(size_t size)
{
	uint8_t bytes[8];

	arc4random_buf(bytes, sizeof(bytes));
	bytes[0] = 0x02;
	return hwaddr_text(bytes, size);
}

static json_t *sample_vlan(const json_t *now)
{
	return json_pack("{si}", "vlan", other_than(now, "vlan", SAMPLE_VLAN, SAMPLE_VLAN + 1));
}

static json_t *sample_qos(const json_t *now)
{
	return json_pack("{si si}", "vlan", SAMPLE_VLAN, "qos", other_than(now, "qos", 1, 2));
}

static json_t *sample_vlan_proto(const json_t *now)
{
	bool service_tag = text_equal(json_text_at(now, "vlanProto"), "802.1ad");

	return json_pack("{si ss}", "vlan", SAMPLE_VLAN, "vlanProto", service_tag ? "802.1q" : "802.1ad");
}

static json_t *sample_mac(const json_t *now)
{
	(void)now;
	return json_pack("{ss}", "mac", random_address(6).text);
}

static json_t *sample_spoof_check(const json_t *now)
{
	return json_pack("{sb}", "spoofCheck", !json_true_at(now, "spoofCheck"));
}

static json_t *sample_trust(const json_t *now)
{
	return json_pack("{sb}", "trust", !json_true_at(now, "trust"));
}

/* A guarantee comes out of the other VFs' bandwidth, so it is small. i40e counts in steps of 50. */
static json_t *sample_min_tx_rate(const json_t *now)
{
	int rate = other_than(now, "minTxRateMbps", 50, 100);
	json_int_t limit = json_int_at(now, "maxTxRateMbps", 0);

	return json_pack("{si so*}", "minTxRateMbps", rate, "maxTxRateMbps",
			 limit && limit < rate ? json_integer(rate) : NULL);
}

static json_t *sample_max_tx_rate(const json_t *now)
{
	int rate = other_than(now, "maxTxRateMbps", 500, 600);

	return json_pack("{si so*}", "maxTxRateMbps", rate, "minTxRateMbps",
			 json_int_at(now, "minTxRateMbps", 0) > rate ? json_integer(0) : NULL);
}

static json_t *sample_link_state(const json_t *now)
{
	return json_pack("{ss}", "linkState",
			 text_equal(json_text_at(now, "linkState"), "disable") ? "auto" : "disable");
}

static json_t *sample_guid(const json_t *now)
{
	(void)now;
	return json_pack("{ss}", "guid", random_address(8).text);
}

void step_lend_guid(const struct step_subject *subject, struct step_plan *plan)
{
	const struct sysfs_device *sysfs = subject->sysfs;
	const char *guid = json_text_at(json_array_get(json_at(subject->found, "rdma"), 0), "portGuid");

	if (sysfs->type == SYSFS_VF && sysfs->pf_id && !plan->share_mode && guid && guid_is_unset(guid))
		json_object_update_missing_new(json_ensure_object(plan->config, "vf"), sample_guid(NULL));
}

static const char *plan_setting(const struct qualify_step *step, const struct step_subject *subject,
				struct step_plan *plan)
{
	const struct vf_sample *sample = step->argument;

	if (subject->sysfs->type != SYSFS_VF)
		return "the device is not a VF";
	plan->config =
		json_pack("{ss so}", "attach", sysfs_device_in_userspace(subject->sysfs) ? "vfio" : "none",
			  "vf", sample->make(json_at(subject->found, "vf")));
	return NULL;
}

enum step_verdict step_judge_setting(const char *key, const json_t *wanted, const json_t *now,
				     struct error *words)
{
	const json_t *reported = json_at(json_at(now, "vf"), key);
	const char *address =
		text_equal(key, "mac") || text_equal(key, "guid") ? json_string_value(wanted) : NULL;
	const char *on_link = json_text_at(now, "interface.link.mac");
	AUTO_FREE char *asked = picture_words(wanted);
	AUTO_FREE char *seen = picture_words(reported);

	if (reported && !json_equal(wanted, reported))
		return error_set(words, STEP_IGNORED, "the driver accepted %s, but reports %s", asked, seen);
	/* An IPoIB address ends in its port's GUID. */
	if (address && on_link && !text_ends_with(on_link, address))
		return error_set(words, STEP_IGNORED, "the driver accepted %s, but the link has %s", asked,
				 on_link);
	if (!reported && !(address && on_link))
		return error_set(words, STEP_UNCONFIRMED, "the driver accepted %s, but does not report it",
				 asked);
	return error_set(words, STEP_PASSED, "%s", asked);
}

static enum step_verdict check_setting(const struct qualify_step *step, const struct step_scene *scene,
				       struct error *words)
{
	const char *key = ((const struct vf_sample *)step->argument)->key;
	json_auto_t *now = NULL;

	if (picture_take(scene->record->host.sysfs_root, scene->device->id, &now, words) < 0)
		return STEP_FAILED;
	return step_judge_setting(key, json_at(nic_settings_for_pf(&scene->device->settings), key), now,
				  words);
}

#define SETTING_STEP(member, key, storage, type, who, apply, undo)                                           \
	{ "vf." key, plan_setting, check_setting, &(const struct vf_sample){ key, sample_##member }, true },

const struct qualify_step vf_steps[] = { VF_SETTINGS(SETTING_STEP){ 0 } };
