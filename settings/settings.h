/* A merged NicConfig as a struct, with a member for each row of settings/setting_table.h. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "settings/setting_table.h"

#define TRAFFIC_CLASS_MAX 255

/* At the end of interface.name, it stands for a number that prepare chooses. */
#define NAME_NUMBER "%d"
bool interface_name_is_pattern(const char *name); /* Accepts NULL. */

enum attach { ATTACH_UNSET, ATTACH_POD, ATTACH_CNI, ATTACH_VFIO, ATTACH_NONE };
enum numa_policy { NUMA_IGNORE, NUMA_WARN, NUMA_REQUIRE };

/* The table's storage column, and what each kind holds if the setting is not given. */
typedef const char *setting_TEXT;      /* NULL */
typedef int setting_NUMBER;            /* -1 */
typedef bool setting_FLAG;             /* false */
typedef bool setting_OPT_OUT;          /* false; it is true if the config says false */
typedef const json_t *setting_JSON;    /* NULL; for lists and maps that go to the kernel as they are */
typedef enum attach setting_ATTACH;    /* ATTACH_UNSET */
typedef enum numa_policy setting_NUMA; /* NUMA_IGNORE */

/* The table's undo column: the parts of a device that unprepare compares with how it found them. */
enum undo {
	ENDS_WITH_POD = 0, /* It changes nothing that outlives the pod. */
	UNDO_BY_MODE = 0, /* It changes a link that its attach mode puts back in any case: see nic/modes.c. */
	UNDO_VF = 1,      /* the VF's settings on its PF */
	UNDO_DRIVER = 2,  /* which driver has the function */
	UNDO_LINK = 4,    /* all of nic/link_snapshot.h */
	UNDO_CLASS = 8,   /* its RDMA devices' traffic classes */
};

#define SETTING_MEMBER(member, key, storage, type, who, apply, undo) setting_##storage member;

/* The members borrow from json. */
struct nic_settings {
	GENERAL_SETTINGS(SETTING_MEMBER)
	struct {
		INTERFACE_SETTINGS(SETTING_MEMBER)
		struct {
			ETHTOOL_SETTINGS(SETTING_MEMBER)
		} ethtool;
	} interface;
	struct {
		VF_SETTINGS(SETTING_MEMBER)
	} vf;
	struct {
		RDMA_SETTINGS(SETTING_MEMBER)
	} rdma;

	const json_t *pool_gateway; /* Prepare adds it with the pools' addresses. No config can say it. */
	unsigned undo;              /* of all the settings that are given */
	json_t *json;               /* in the normal form of plugin/config/nic_config.h */
};

/* For pool and poolGateway, which are one text, a list of texts, or NULL. The second is NULL past the end. */
size_t setting_count(const json_t *texts);
const char *setting_text(const json_t *texts, size_t index);

/* Takes a reference to json. */
void nic_settings_read(struct nic_settings *settings, json_t *json);
void nic_settings_clear(struct nic_settings *settings);

/* Must follow a change to json. */
void nic_settings_refresh(struct nic_settings *settings);

/* What prepare decides where the config has left it open. */
void nic_settings_set_attach(struct nic_settings *settings, enum attach attach);
void nic_settings_set_interface_name(struct nic_settings *settings, const char *name);
void nic_settings_set_vf_address(struct nic_settings *settings, const char *key, const char *address);

/* Drops all that would change a device, for admin access. */
void nic_settings_make_passive(struct nic_settings *settings);

/* Those of VF_SETTINGS that are given, for netlink/vf_settings.h. Borrowed; NULL if there are none. */
const json_t *nic_settings_for_pf(const struct nic_settings *settings);

const char *attach_name(enum attach attach);
