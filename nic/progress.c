/* What has become of a prepared claim, by its attach states. */
#include "base/text.h"
#include "nic/attach.h"
#include "nic/find_link.h"
#include "nic/pod_liveness.h"

bool nic_is_attached(const struct record *record, const struct record_device *device)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	struct error ignored;

	return record_is_of_this_boot(record) && nic_load_state(&nic, &ignored) == 0 && nic.state.finished &&
	       !nic.state.waiting;
}

bool nic_is_attached_to(const struct record *record, const struct record_device *device, const char *pod_uid)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	struct error ignored;

	return record_is_of_this_boot(record) && nic_load_state(&nic, &ignored) == 0 && nic.state.finished &&
	       text_equal(nic.state.pod_uid, pod_uid);
}

char *attach_warning(const struct record *record, const struct record_device *device)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	struct error ignored;

	return nic_load_state(&nic, &ignored) == 0 ? TAKE(nic.state.unmet) : NULL;
}

int nic_claim_is_intact(const struct record *record, struct error *err)
{
	bool finished = false;

	for (size_t i = 0; record_is_of_this_boot(record) && i < record->device_count; i++) {
		AUTO(nic_close) struct claimed_nic nic = nic_of(record, &record->devices[i], NULL);
		int rc = nic_load_state(&nic, err);

		if (rc < 0 || attach_state_is_interrupted(&nic.state))
			return rc;
		finished |= nic.state.finished;
	}
	return finished;
}

static bool is_in_use(const struct record *record, const struct record_device *device)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	struct error ignored;

	if (nic_load_state(&nic, &ignored) < 0)
		return true;
	return nic.state.begun ? nic_pod_lives(&nic) : nic_cni_has_link(&nic, &ignored) != 0;
}

static bool any_device(const struct record *record, __typeof__(is_in_use) test)
{
	for (size_t i = 0; record_is_of_this_boot(record) && i < record->device_count; i++)
		if (test(record, &record->devices[i]))
			return true;
	return false;
}

bool nic_claim_is_attached(const struct record *record)
{
	return any_device(record, nic_is_attached);
}

bool nic_claim_is_in_use(const struct record *record)
{
	return any_device(record, is_in_use);
}
