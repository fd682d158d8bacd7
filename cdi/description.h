/* The files that describe a device: device.json for the workload, and the device-info file for Multus. */
#pragma once

#include "nic/describe.h"

/* Makes the folder that the container sees. */
int description_make_folder(const struct record *record, const struct record_device *device,
			    struct error *err);

/* That folder must exist. */
int description_write(const struct record *record, const struct record_device *device,
		      const struct nic_description *described, struct error *err);

/* Removes the file for Multus. device.json goes with the claim's run folder. */
int description_remove(const struct record *record, const struct record_device *device, struct error *err);
