/* The settings that a PF keeps for each of its VFs. Values are a JSON object with the keys of a NicConfig's
 * vf, and nodeGuid beside guid, which is the port's. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/address.h"
#include "netlink/socket.h"

#define MAC_ZERO "00:00:00:00:00:00" /* The PF has none for the VF. */

struct nlattr;

/* What the kernel takes in one piece. */
struct vf_setting {
	const char *keys[4]; /* ends in NULL */
	int attribute;
	size_t size;
	void (*read)(const void *data, json_t *values);
	int (*write)(struct nl_msg *request, unsigned vf, const json_t *values);
};

/* In the order in which to set them. */
extern const struct vf_setting vf_settings[];
extern const size_t vf_setting_count;

/* Leaves out what the driver does not report. -ENODATA: the PF reports no such VF. */
int vf_read(struct netlink *route, int pf_index, unsigned vf, json_t **ret, struct error *err);
/* The same, and always says whether the PF gave a list of VFs at all. */
int vf_read_listed(struct netlink *route, int pf_index, unsigned vf, json_t **ret, bool *has_list,
		   struct error *err);
/* An array with the values of each VF that the PF lists. */
int vf_read_all(struct netlink *route, int pf_index, json_t **ret, struct error *err);

/* Such a PF leaves a VF that is in reset out of its list, and may answer EINVAL for it. */
bool vf_resets_at_changes(const char *pf_driver);

int vf_write(struct netlink *route, int pf_index, unsigned vf, const struct vf_setting *setting,
	     const json_t *values, struct error *err);

/* The MAC or the port GUID that the PF's maker gave it; empty if the kernel does not say. */
int pf_permanent_address(struct netlink *route, int pf_index, struct address_text *ret, struct error *err);
