#include "plugin/inventory/claim_work.h"

#include "base/file.h"
#include "state/locks.h"
#include "state/paths.h"

#define EXCUSE_MS 30000
#define ASK_AGAIN_MS 100

/* The lock also shows the hook, the commands and a second daemon. What cannot be read excuses nothing. */
static bool is_locked(const char *state_dir, const char *device_name)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_OWNERS, device_name);
	AUTO(drop_names) char **uids = NULL;
	struct error ignored;

	if (dir_list(folder, &uids, &ignored) < 0)
		return false;
	for (char **uid = uids; *uid; uid++) {
		AUTO_FD int lock = state_lock_shared(state_dir, LOCK_CLAIM, *uid, 0, &ignored);

		if (lock == -ETIMEDOUT)
			return true;
	}
	return false;
}

bool claim_work_excuses(const struct host *host, struct host_device *nic, msec_t now)
{
	if (!host->live || !host->state_dir || !nic->held || nic->held->share_claims)
		return false;
	if (nic->excuse_asked)
		return nic->excused;
	nic->excuse_asked = true;
	nic->excused_since = nic->excused_since ?: now;
	nic->excused = now < nic->excused_since + EXCUSE_MS && is_locked(host->state_dir, nic->held->name);
	return nic->excused;
}

msec_t claim_work_end_round(struct host_device *nic, msec_t now)
{
	bool excused = nic->excused;

	if (!excused)
		nic->excused_since = 0;
	nic->excuse_asked = nic->excused = false;
	return excused ? now + ASK_AGAIN_MS : 0;
}
