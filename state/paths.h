/* What lies where in the state folder. docs/records.md describes each part.
 *
 * The names are a format: a daemon, a hook and a command of different releases share the folder. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum state_part {
	STATE_RECORDS,        /* <uid>.json: see state/record.h */
	STATE_OWNERS,         /* <device>/<uid>: see state/owner_index.h */
	STATE_RUN,            /* <uid>/: what is true of this boot only; see record_run_path() */
	STATE_STATUS_MARKERS, /* <uid>: see state/hook_news.h */
	STATE_GROUP_CLAIMS,   /* <uid>: see plugin/claims/group_claims.h */
	STATE_ADDRESSES,      /* <address>: see plugin/claims/address_markers.h */
	STATE_PUBLISHED,      /* a file: see plugin/claims/device_losses.h */
	STATE_DEVICE_PLUGINS, /* a file: see plugin/daemon/device_plugins.h */
	STATE_WAITING_ROUTES, /* a file: see nic/waiting_routes.h */
	STATE_PF_ORIGINALS,   /* a file: see plugin/inventory/pf_originals.h */
	STATE_TOLD_HEALTH,    /* a file: see plugin/claims/health_events.h */
	STATE_UNSENT_EVENTS,  /* <name>: see plugin/apiserver/status.h */
	STATE_SWITCHES,       /* a file: see plugin/inventory/switches.c */
	STATE_LOCKS,          /* a file: see state/locks.h. It stays the last of these. */
};

/* The path of the part, or of name inside it unless that is NULL. The caller frees it. */
char *state_path(const char *state_dir, enum state_part part, const char *name);

/* In a claim's part of STATE_RUN: see cdi/hook/hook.c, and plugin/claims/health_events.h. */
char *state_stamp_path(const char *state_dir, const char *uid);
char *state_told_path(const char *state_dir, const char *uid);

/* Whether all the folders are there, and creating those that are not. */
bool state_is_whole(const char *state_dir);
int state_create(const char *state_dir, struct error *err);
