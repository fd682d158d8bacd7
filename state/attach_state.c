#include "state/attach_state.h"

#include "base/json.h"
#include "base/text.h"

#define STATE_SIZE_MAX (4 << 20)

static const struct json_member pod_members[] = {
	JSON_MEMBER(struct attached_pod, namespace, "namespace"),
	JSON_MEMBER(struct attached_pod, host_network, "hostNetwork"),
	JSON_MEMBER(struct attached_pod, since, "since"),
	JSON_MEMBER(struct attached_pod, uid, "uid"),
	JSON_MEMBER(struct attached_pod, name, "name"),
	{ 0 },
};

/* The first pod's members stand beside these. */
static const struct json_member members[] = {
	JSON_MEMBER(struct attach_state, early, "early"),
	JSON_MEMBER(struct attach_state, defaults, "defaults"),
	JSON_MEMBER(struct attach_state, finished, "finished"),
	JSON_MEMBER(struct attach_state, waiting, "waiting"),
	JSON_MEMBER(struct attach_state, unmet, "unmet"),
	JSON_MEMBER(struct attach_state, pod_uid, "podUid"),
	JSON_MEMBER(struct attach_state, pod_name, "podName"),
	JSON_LIST(struct attach_state, others, other_count, "others", pod_members),
	JSON_MEMBER(struct attach_state, pid_namespace, "pidNamespace"),
	JSON_LIST(struct attach_state, rdma, rdma_count, "rdma", rdma_entry_members),
	JSON_MEMBER(struct attach_state, rdma_moved, "rdmaMoved"),
	JSON_MEMBER(struct attach_state, index, "index"),
	JSON_MEMBER(struct attach_state, kind, "kind"),
	JSON_MEMBER(struct attach_state, bond_index, "bondIndex"),
	JSON_MEMBER(struct attach_state, rules, "rules"),
	JSON_MEMBER(struct attach_state, seen.ifname, "seen.ifName"),
	JSON_MEMBER(struct attach_state, seen.mac, "seen.mac"),
	JSON_MEMBER(struct attach_state, seen.mtu, "seen.mtu"),
	JSON_MEMBER(struct attach_state, seen.addresses, "seen.addresses"),
	JSON_MEMBER(struct attach_state, seen.gid_index, "seen.gidIndex", .absent = -1),
	{ 0 },
};

void attach_state_clear(struct attach_state *state)
{
	json_struct_clear(members, state);
	json_struct_clear(pod_members, &state->pod);
	json_decref(state->stored);
	*state = (struct attach_state){ .seen.gid_index = -1 };
}

static json_t *to_json(const struct record *record, const struct attach_state *state)
{
	json_t *json =
		json_struct_write(pod_members, &state->pod, json_pack("{ss}", "bootId", record->boot_id));

	return json_struct_write(members, state, json);
}

int attach_state_load(const struct record *record, const struct record_device *device,
		      struct attach_state *state, struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_ATTACH_STATE);
	AUTO_FREE char *text = NULL;
	size_t size;
	int rc = file_read(path, STATE_SIZE_MAX, &text, &size, err);

	attach_state_clear(state);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;

	/* A damaged file still says that the hook began. */
	json_auto_t *json = json_loadb(text, size, 0, NULL);
	if (json_is_object(json) && !text_equal(json_text_at(json, "bootId"), record->boot_id))
		return 0;
	json_struct_read(members, json, state);
	json_struct_read(pod_members, json, &state->pod);
	state->begun = true;
	state->stored = to_json(record, state);
	return 0;
}

bool attach_state_is_interrupted(const struct attach_state *state)
{
	return state->begun && !state->early && !state->finished;
}

int attach_state_save(const struct record *record, const struct record_device *device,
		      struct attach_state *state, struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_ATTACH_STATE);
	json_auto_t *json = to_json(record, state);
	int rc = json_equal(json, state->stored) ? 0 : json_write_file(path, json, 0600, FILE_FLEETING, err);

	if (rc < 0)
		return rc;
	json_decref(state->stored);
	state->stored = TAKE(json);
	state->begun = true;
	return 0;
}

int attach_state_mark_unfinished(const struct record *record, const struct record_device *device,
				 struct attach_state *state, struct error *err)
{
	bool was_whole = json_true_at(state->stored, "finished") || json_at(state->stored, "early");

	free(TAKE(state->early));
	state->finished = state->waiting = false;

	int rc = was_whole ? attach_state_save(record, device, state, err) : 0;
	if (rc != -ENOSPC && rc != -EDQUOT)
		return rc;

	AUTO_FREE char *path = record_run_path(record, device, RUN_ATTACH_STATE);
	json_auto_t *json = to_json(record, state);
	AUTO_FREE char *text = json_dumps(json, JSON_COMPACT);
	return text ? file_overwrite(path, text, err) : rc;
}

int attach_state_remove(const struct record *record, const struct record_device *device,
			struct attach_state *state, struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_ATTACH_STATE);

	attach_state_clear(state);
	return file_remove(path, FILE_VOLATILE, err);
}
