/* NicConfig, the parameters of classes and claims: checking, merging, and what a tenant may set.
 *
 * The result is JSON in normal form, which records store. A key is present only if
 * someone asked for it; addresses are canonical and hex is lower case. settings/setting_table.h has the
 * keys, and docs/claims.md their meanings. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct group;

struct nic_config_sources {
	const struct group *group;                 /* or NULL, which allows a tenant nothing */
	const json_t *class_config, *claim_config; /* arrays of unchecked NicConfig objects */
	/* In a claim that spans several classes, those of class_config that name no request; else NULL. */
	const json_t *ambiguous_config;
	bool shared;  /* the device is a shared NIC */
	bool on_vfio; /* the device is bound to vfio */
	bool admin;   /* the claim has admin access to it */
};

/* Checks each source, merges group defaults, class and claim field by field, enforces what a tenant may
 * set, and checks the whole. Errors give the field's path and the accepted values. The caller owns *ret,
 * which shares nothing with the sources. */
int nic_config_resolve(const struct nic_config_sources *sources, json_t **ret, struct error *err);

/* Whether its interface settings make pod the default of attach. All do but verify, which an administrator
 * sets for whichever devices give their pods a link. */
bool nic_config_wants_link(const json_t *config);
