/* What one NicConfig may say: the `type` column of settings/setting_table.h. Private to this folder. */
#pragma once

#include "plugin/config/schema.h"

#define CONFIG_API_VERSION "nic.dra/v1"
#define VLAN_MAX 4094
#define QOS_MAX 7
#define RATE_MAX_MBPS 10000000
#define OFFLOAD_SIZE_MAX 524280 /* the kernel's GSO_MAX_SIZE and GRO_MAX_SIZE */
#define PKEY_MAX 0xffff
#define PKEY_FULL_MEMBER 0x8000

/* Both leave apiVersion and kind out of the normal form, which reads back as itself. */
extern const struct type nic_schema_document; /* as a class or a claim has it */
extern const struct type nic_schema_settings; /* with apiVersion and kind optional */

extern const struct type nic_schema_vlan_protocol, nic_schema_private_flag;

/* Refuses interface settings of a normal form that the attach mode, which may be NULL, would leave without
 * effect. at is the node to blame. */
int nic_schema_check_attach(const struct config_node *at, const json_t *config, const char *attach,
			    struct error *err);
