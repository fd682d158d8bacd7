/* A group's allow section, which has a key for each that a row of settings/setting_table.h names. A key
 * is true (any value), false (none) or, where the row says so, a list. Private to this folder. */
#pragma once

#include "plugin/config/nic_schema.h"
#include "plugin/config/values.h"

extern const struct type allow_schema;

struct allow_list {
	const struct type *type;
	/* Both are normal forms. The list may be NULL or false, which hold nothing. */
	bool (*contains)(const json_t *list, const json_t *value);
};

#define ALLOW_LIST(of, test)                                                                                 \
	(&(const struct allow_list){ TYPE(.read = allow_read_entry, .item = (of)), (test) })
#define ALLOW_RANGES(most, test) ALLOW_LIST(TYPE(.read = allow_read_ranges, .max = (most)), (test))

/* The lists that a row may name. */
#define ALLOW_NUMBERS(most) ALLOW_RANGES((most), allow_has_number)
#define ALLOW_PKEYS ALLOW_RANGES(PKEY_MAX, allow_has_pkey)
#define ALLOW_CHOICES(of, most) ALLOW_LIST(LIST((of), (most)), allow_has_choice)
#define ALLOW_SUBNETS ALLOW_LIST(LIST(&value_subnet, 64), allow_has_addresses)
#define ALLOW_NAMES ALLOW_LIST(LIST(&value_label, 1024), allow_has_names)
#define ALLOW_KEYS ALLOW_LIST(LIST(&nic_schema_private_flag, 64), allow_has_keys)
#define ALLOW_VLAN_LINKS ALLOW_RANGES(VLAN_MAX, allow_has_vlan_links)

type_reader allow_read_entry;  /* true, false, or an item */
type_reader allow_read_ranges; /* max */

bool allow_has_number(const json_t *list, const json_t *value);
bool allow_has_pkey(const json_t *list, const json_t *value);
bool allow_has_choice(const json_t *list, const json_t *value);
bool allow_has_addresses(const json_t *list, const json_t *value);
bool allow_has_names(const json_t *list, const json_t *value);
bool allow_has_keys(const json_t *list, const json_t *value);
bool allow_has_vlan_links(const json_t *list, const json_t *value);
