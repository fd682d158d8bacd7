#include "plugin/inventory/pf_originals.h"

#include "base/json.h"
#include "base/text.h"
#include "state/paths.h"
#include "state/record.h"

#define FILE_SIZE_MAX (1 << 20)

int pf_originals_load(const char *state_dir, json_t **ret, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_PF_ORIGINALS, NULL);
	json_auto_t *stored = NULL;
	const char *boot = NULL;
	int rc = record_boot_id(&boot, err);

	if (rc == 0 && (file_exists(path) || errno != ENOENT))
		rc = json_read_file(path, FILE_SIZE_MAX, 0, &stored, err);
	if (rc == -EBADMSG)
		return error_wrap(err, rc, "the note of how the PFs were found is damaged; delete it");
	if (rc < 0)
		return error_wrap(err, rc, "read how the PFs were found");

	json_t *pfs = text_equal(json_text_at(stored, "bootId"), boot) ? json_at(stored, "pfs") : NULL;

	*ret = json_is_object(pfs) ? json_incref(pfs) : json_object();
	return 0;
}

int pf_originals_save(const char *state_dir, json_t *pfs, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_PF_ORIGINALS, NULL);
	const char *boot = NULL;
	int rc = record_boot_id(&boot, err);
	json_auto_t *stored = json_pack("{s:s?, s:O}", "bootId", boot, "pfs", pfs);

	/* Durable, so that a power cut leaves no damaged file to keep the next boot's PFs from being set up.
	 */
	rc = rc ?: json_write_file(path, stored, 0600, FILE_DURABLE, err);
	return rc < 0 ? error_wrap(err, rc, "note how the PF was found") : 0;
}

static char *key_of(enum pf_setting setting, size_t link)
{
	return setting == PF_VF_COUNT ? xstrdup("numVfs")
				      : xasprintf("%s%zu", setting == PF_MTU ? "mtu" : "up", link);
}

static bool was_set(const json_t *values, int value)
{
	const json_t *set = json_at(values, "set");

	for (size_t i = 0; i < json_array_size(set); i++) {
		if (json_integer_value(json_array_get(set, i)) == value)
			return true;
	}
	return false;
}

void pf_original_note(json_t *entry, enum pf_setting setting, size_t link, int now, int next)
{
	if (now == next)
		return;

	AUTO_FREE char *key = key_of(setting, link);
	json_t *values = json_ensure_object(entry, key);

	if (!json_at(values, "found"))
		json_object_set_new(values, "found", json_integer(now));
	if (!was_set(values, next))
		json_array_append_new(json_ensure_array(values, "set"), json_integer(next));
}

int pf_original_due(const json_t *entry, enum pf_setting setting, size_t link, int now)
{
	AUTO_FREE char *key = key_of(setting, link);
	const json_t *values = json_object_get(entry, key);
	int found = (int)json_int_at(values, "found", -1);

	return found != now && was_set(values, now) ? found : -1;
}
