/* The NICs that the SR-IOV network operator supports. A policy names a PF's device ID, and a selector sees
 * the VF's. */
#pragma once

#include "plugin/import/source.h"

/* A new object that gives the VFs' ID for each PF's. The operator's ConfigMap supported-nic-ids adds to it,
 * if the input has that. */
json_t *nic_models_read(struct import *import);
