#include "plugin/config/setting_access.h"

#include "base/text.h"
#include "plugin/config/allow.h"
#include "settings/settings.h"

#define GENERAL_ROW(member, key, storage, type, who, apply, undo) { NULL, key, key, (who) },
#define INTERFACE_ROW(member, key, storage, type, who, apply, undo)                                          \
	{ "interface", key, "interface." key, (who) },
#define ETHTOOL_ROW(member, key, storage, type, who, apply, undo)                                            \
	{ "interface.ethtool", key, "interface.ethtool." key, (who) },
#define VF_ROW(member, key, storage, type, who, apply, undo) { "vf", key, "vf." key, (who) },
#define RDMA_ROW(member, key, storage, type, who, apply, undo) { "rdma", key, "rdma." key, (who) },

// clang-format off
const struct access_row access_rows[] = {
	GENERAL_SETTINGS(GENERAL_ROW)
	INTERFACE_SETTINGS(INTERFACE_ROW)
	ETHTOOL_SETTINGS(ETHTOOL_ROW)
	VF_SETTINGS(VF_ROW)
	RDMA_SETTINGS(RDMA_ROW)
};
// clang-format on
const size_t access_row_count = ARRAY_SIZE(access_rows);

bool access_is_section(const char *path)
{
	for (size_t i = 0; i < access_row_count; i++) {
		if (text_equal(access_rows[i].section, path))
			return true;
	}
	return false;
}

const struct setting_access *access_of(const char *path)
{
	static const struct setting_access closed;

	for (size_t i = 0; i < access_row_count; i++) {
		if (text_equal(access_rows[i].path, path))
			return access_rows[i].access;
	}
	return &closed;
}
