/* A VF's GUIDs as its driver has them. A new mlx5 VF has none: on InfiniBand it cannot join the fabric, and
 * on RoCE librdmacm does not find it. On RoCE, the PF derives one from the MAC that it is given for the VF.
 */
#pragma once

#include "nic/claimed_nic.h"

/* After nic_vf_inspect(): notes what prepare must do for the VF to have a GUID, or refuses it. */
int vf_guid_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		    struct nic_original *original, struct error *err);

/* Whether the driver must start again, to read the GUID that prepare has set or the one that unprepare has
 * put back. They return 1, 0 or a negative errno. when_unseen is the answer if it shows no RDMA device. */
int vf_guid_is_due(const struct claimed_nic *nic, bool when_unseen, struct error *err);
int vf_guid_lingers(const struct claimed_nic *nic, struct error *err);
