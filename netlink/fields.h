/* Netlink messages as JSON objects, by table.
 *
 * What is read from the kernel goes into a record, and is sent back from there by another process. One
 * table per kind of message serves both directions, so nothing can be saved that cannot be restored. */
#pragma once

#include <jansson.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdbool.h>

#include "netlink/socket.h"

enum field_type {
	FIELD_U8,
	FIELD_U16,
	FIELD_U32,
	FIELD_FLAG, /* a bit of a 32-bit word in the header: true, or left out */
	FIELD_TEXT,
	FIELD_BYTES, /* "02:00:5e" */
	FIELD_IP,
	FIELD_CIDR, /* an attribute, with its prefix length in the header */
};

struct netlink_field {
	const char *key;
	enum field_type type;
	int attribute;  /* or 0 for a member of the header */
	size_t offset;  /* in the header */
	uint32_t usual; /* A number with this value is left out of the object. For a flag, its bit. */
};

struct netlink_layout {
	size_t header_size;
	const struct netlink_field *fields;
	size_t count;
};

#define LAYOUT(header, fields)                                                                               \
	{                                                                                                    \
		sizeof(header), (fields), ARRAY_SIZE(fields)                                                 \
	}

/* Adds the reply's fields to object. Returns -EBADMSG if its header is cut short. */
int fields_read(const struct netlink_layout *layout, struct nlmsghdr *reply, json_t *object);

/* Likewise for a run of attributes inside a reply, by a layout that has nothing in a header. */
void fields_read_attributes(const struct netlink_layout *layout, struct nlattr *first, int size,
			    json_t *object);

bool fields_have(const struct netlink_layout *layout, int attribute);

/* Fills in a request that already has room for its header. Other keys of object are ignored. */
int fields_write(const struct netlink_layout *layout, const json_t *object, struct nl_msg *request,
		 struct error *err);

/* The values that would turn now into wanted, in a new object. */
json_t *fields_difference(const struct netlink_layout *layout, const json_t *wanted, const json_t *now);

/* Each accepts NULL and checks the attribute's length. */
struct nlattr *attribute_in(const struct nlattr *nest, int type);
uint32_t attribute_number(const struct nlattr *attribute, uint32_t fallback);  /* of 1, 2 or 4 bytes */
json_t *attribute_value(const struct nlattr *attribute, enum field_type type); /* new, or NULL */

/* Walks an RTA_MULTIPATH, which may be NULL, from a hop of NULL. Ends at the first hop that is damaged. */
struct rtnexthop;
struct rtnexthop *multipath_next(const struct nlattr *multipath, struct rtnexthop *hop);

/* Appends to list whatever it wants of a reply. */
typedef int netlink_collect_fn(struct nlmsghdr *reply, const void *context, json_t *list);

/* netlink_request() for a request that only reads: it starts over if the kernel's table changes under it.
 * The caller owns the array in *ret. */
int netlink_collect(struct netlink *netlink, struct nl_msg *request, netlink_collect_fn *collect,
		    const void *context, json_t **ret, struct error *err);

/* Likewise for the first thing collected. -ENODATA: there was none. */
int netlink_collect_one(struct netlink *netlink, struct nl_msg *request, netlink_collect_fn *collect,
			const void *context, json_t **ret, struct error *err);
