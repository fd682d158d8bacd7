#include "plugin/claims/usage.h"

#include "nic/nic.h"

static bool any_device(const struct record *record, bool ask_in_use)
{
	for (size_t i = 0; record_is_of_this_boot(record) && i < record->device_count; i++) {
		struct nic_state state = nic_state(record, &record->devices[i], ask_in_use);

		if (ask_in_use ? state.in_use : state.attached)
			return true;
	}
	return false;
}

bool usage_was_attached(const struct record *record)
{
	return any_device(record, false);
}

bool usage_in_container(const struct record *record)
{
	return any_device(record, true);
}
