#include "plugin/inventory/pf_addresses.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/inventory/pf_originals.h"
#include "plugin/inventory/policy.h"

#define KEY "unaddressed"
#define RETRY_MS 1000

static bool has_number(const json_t *list, json_int_t number)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_integer_value(json_array_get(list, i)) == number)
			return true;
	return false;
}

/* Nobody finishes the job for a PF whose group has ceased to ask for VFs. */
static bool is_to_have_vfs(const struct host *host, const struct host_device *pf)
{
	AUTO(subject_clear) struct selector_subject subject = subject_of(host, pf);
	const struct group *group = node_config_group_for_pf(host->config, &subject, host->labels);

	return group && group->pf_num_vfs > 0 && !node_config_excludes(host->config, &subject, host->labels);
}

/* The note is read again whenever the PF is, since another daemon may have written it. */
static int load(const struct host *host, struct host_device *pf, struct error *err)
{
	json_auto_t *pfs = NULL;

	if (!host->live || !host->state_dir || pf->changing || pf->unaddressed_round == pf->round)
		return 0;

	int rc = is_to_have_vfs(host, pf) ? pf_originals_load(host->state_dir, &pfs, err) : 0;
	/* No retry mends a damaged note, and setting up the PF complains of it. */
	if (rc < 0 && rc != -EBADMSG)
		return rc;
	json_decref(pf->unaddressed);
	pf->unaddressed = json_incref(json_at(json_object_get(pfs, pf->id), KEY));
	pf->unaddressed_round = pf->round;
	return 0;
}

/* Its sysfs still has the old count then. */
static bool is_getting_vfs(const struct host_device *pf)
{
	return pf->changing && pf->unaddressed_round == 0;
}

const json_t *pf_unaddressed(const struct host *host, struct host_device *pf)
{
	struct error ignored;

	load(host, pf, &ignored);
	/* With another count, the VFs are still the old ones, or somebody else's. */
	if (!is_getting_vfs(pf) && json_int_at(pf->unaddressed, "count", -1) != pf->sysfs->vf_count)
		return NULL;
	return json_at(pf->unaddressed, "vfs");
}

bool pf_vf_is_unaddressed(const struct host *host, struct host_device *pf, int index)
{
	return has_number(pf_unaddressed(host, pf), index);
}

char *pf_addresses_awaited(const struct host *host, const struct host_device *nic)
{
	struct host_device *pf = nic->sysfs->type == SYSFS_VF ? host_pf_of(host, nic) : NULL;
	struct error err;

	if (pf && load(host, pf, &err) < 0) {
		pf->wake = clock_now() + RETRY_MS;
		return xasprintf("may not have its MAC or GUIDs yet: %s", err.text);
	}
	if (!pf || !pf_vf_is_unaddressed(host, pf, nic->sysfs->index))
		return NULL;

	/* The host has been quicker, and may never let go of it. */
	AUTO_FREE char *use =
		nic->group && nic->group->take_from_host ? policy_host_use(host, nic->sysfs) : NULL;
	if (use)
		return NULL;
	return pf->setup_complaint && !is_getting_vfs(pf)
		       ? xasprintf("has not been given its MAC or GUIDs: %s", pf->setup_complaint)
		       : xstrdup("has not been given its MAC or GUIDs yet");
}

void pf_addresses_note(struct host_device *pf, json_t *entry, int count)
{
	json_t *vfs = json_array();

	for (int i = 0; i < count; i++)
		json_array_append_new(vfs, json_integer(i));
	json_decref(pf->unaddressed);
	pf->unaddressed = json_pack("{s:i, s:o}", "count", count, "vfs", vfs);
	pf->unaddressed_round = 0;
	json_object_set(entry, KEY, pf->unaddressed);
}

int pf_addresses_strike(const char *state_dir, const char *pf_id, const json_t *done, struct error *err)
{
	json_auto_t *pfs = NULL;
	int rc = pf_originals_load(state_dir, &pfs, err);
	json_t *entry = json_object_get(pfs, pf_id), *vfs = json_at(entry, KEY ".vfs");

	if (rc < 0 || !vfs)
		return rc;
	for (size_t i = json_array_size(vfs); i-- > 0;)
		if (!done || has_number(done, json_integer_value(json_array_get(vfs, i))))
			json_array_remove(vfs, i);
	if (json_array_size(vfs) == 0)
		json_object_del(entry, KEY);
	return pf_originals_save(state_dir, pfs, err);
}
