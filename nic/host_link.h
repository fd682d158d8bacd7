/* The device's link on the host: noting how it is, and making it so again. */
#pragma once

#include "nic/job.h"

int host_link_survey(const struct job *job, const json_t *link, struct error *err);

/* Puts back whatever differs from found, but with this MAC. Succeeds if the device has gone. */
int host_link_restore(const struct job *job, const char *mac, struct error *err);

/* Gives the link a MAC that its PF may have been given already. */
int host_link_set_mac(const struct job *job, const json_t *link, const char *mac, struct error *err);

/* Removes the link's alternative names, except those in keep, which may be NULL. */
int link_remove_alt_names(struct netlink *route, const json_t *link, const json_t *keep, struct error *err);

/* Routes without a gateway go first, since they may be the way to one. The caller owns the array. */
json_t *routes_in_order(const json_t *routes);
