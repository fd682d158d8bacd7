/* A VF's settings on its PF: what netlink/vf_settings.h can set, for one claim. */
#pragma once

#include "nic/work.h"

/* Once original has the link: notes the settings there, and refuses those of the config that need a PF where
 * there is none. -EINPROGRESS: the VF is in reset. */
int nic_vf_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		   struct nic_original *original, struct error *err);

/* Notes a MAC for the PF and the link to have in common, unless there is one: the PF's, or else the link's.
 */
void nic_vf_choose_mac(const struct claimed_nic *nic, struct nic_original *original);

/* The settings as they are now. */
int nic_vf_read(const struct claimed_nic *nic, json_t **ret, struct error *err);

/* Sends what the config asks for and the given MAC, and nothing else. */
nic_step nic_vf_apply;

/* Of that, what the PF reports to be otherwise, less the MAC and the GUID. */
nic_step nic_vf_mend;

/* Sends whatever differs from what was found, whoever changed it. */
nic_step nic_vf_restore, nic_vf_restore_mac;

/* The same before a driver starts, less a MAC that had better go back through the link. */
nic_step nic_vf_restore_for_driver;

/* Lets a VF that chose its own MAC do so again. */
nic_step nic_vf_unpin_mac;

/* The values with which to send a setting for a config, or NULL if that does not ask for it. */
struct vf_setting;
json_t *nic_vf_wanted(const struct vf_setting *setting, const json_t *config, const json_t *now);
