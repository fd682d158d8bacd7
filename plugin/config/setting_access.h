/* The `who` column of settings/setting_table.h: who may set a setting, and what a shared NIC makes of it.
 * Private to this folder. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct allow_list;

/* Whatever this says, the group and the class may set a setting, and a claim may repeat their value. */
enum who {
	WHO_ADMIN_ONLY, /* Zero, so that a setting is closed until its row opens it. */
	WHO_WITH_ALLOW, /* A claim too, within the group's allow, unless the group or the class has set it. */
	WHO_MAY_TIGHTEN, /* A limit, where 0 is none, or a switch. A claim may lower it, or turn it off. */
	WHO_ANYONE,      /* It does not reach past the pod. */
};

/* A value that nobody may ask of a shared NIC. */
struct shared_refusal {
	const char *value; /* a choice, or NULL for any value but false */
	const char *reason;
	bool fine_as_default; /* A shared group's defaults may have it, for a class or a claim to replace. */
};

/* Names in a mapping that, on a shared NIC, only the group and the class may set. */
struct shared_guard {
	const char *pattern; /* for fnmatch() */
	const char *harm;    /* completes "NAME could ..." */
};

struct setting_access {
	enum who who;

	/* For WHO_WITH_ALLOW. A setting that is open to anyone may have a key too, which then binds the
	 * claims on a group whose allow has it. */
	const char *allow_key;
	const struct allow_list *list; /* what allow may give besides true and false, or NULL */
	const char *only_value;        /* Anyone may choose among the other values. */
	const char *closing_key;       /* A key of allow that, if false, lets a claim choose no value. */
	bool only_shared;              /* On a device that is not shared, it is open to anyone. */
	const char *items_follow;      /* It is a list, whose items' keys follow the rows of this section. */

	/* On a shared NIC. The arrays end in a zeroed entry. */
	const struct shared_refusal *shared_refusals;
	const struct shared_guard *shared_guards;
	bool shared_final; /* A claim may not change what the group or the class has set, */
	const char *const
		*replaces; /* nor set it if they have set one of these paths, which it would replace. */
};

/* What the column may hold. Further arguments are members of struct setting_access. */
#define ACCESS(...) (&(const struct setting_access){ __VA_ARGS__ })
#define ADMIN_ONLY ACCESS(.who = WHO_ADMIN_ONLY)
#define WITH_ALLOW(...) ACCESS(.who = WHO_WITH_ALLOW, .allow_key = __VA_ARGS__)
#define MAY_TIGHTEN ACCESS(.who = WHO_MAY_TIGHTEN)
#define ANYONE ACCESS(.who = WHO_ANYONE)
#define ANYONE_BUT(...) ACCESS(.who = WHO_ANYONE, __VA_ARGS__)
#define SHARED_REFUSES(...) .shared_refusals = ((const struct shared_refusal[]){ __VA_ARGS__, { 0 } })
#define SHARED_GUARDS(...) .shared_guards = ((const struct shared_guard[]){ __VA_ARGS__, { 0 } })
#define SHARED_REPLACES(...) .replaces = ((const char *const[]){ __VA_ARGS__, NULL })

struct access_row {
	const char *section; /* a path; NULL at the top of a NicConfig */
	const char *key, *path;
	const struct setting_access *access;
};

extern const struct access_row access_rows[];
extern const size_t access_row_count;

/* Whether a path in a NicConfig holds settings, as against being one. */
bool access_is_section(const char *path);

/* ADMIN_ONLY for a path that has no row. */
const struct setting_access *access_of(const char *path);
