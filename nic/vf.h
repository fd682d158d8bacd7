/* A VF's settings on its PF: what netlink/vf_settings.h can set, for one claim. */
#pragma once

#include "nic/claimed_nic.h"

/* Notes the settings in original, and refuses those of the config that need a PF where there is none. */
int nic_vf_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		   struct nic_original *original, struct error *err);

/* Sends what the config asks for, and nothing else. */
int nic_vf_apply(const struct claimed_nic *nic, struct error *err);

/* Of that, what the PF reports to be otherwise, less the MAC and the GUID. */
int nic_vf_mend(const struct claimed_nic *nic, struct error *err);

/* Sends whatever differs from what was found, whoever changed it. */
int nic_vf_restore(const struct claimed_nic *nic, struct error *err);
int nic_vf_restore_mac(const struct claimed_nic *nic, struct error *err);

/* The values with which to send a setting for a config, or NULL if that does not ask for it. */
struct vf_setting;
json_t *nic_vf_wanted(const struct vf_setting *setting, const json_t *config, const json_t *now);
