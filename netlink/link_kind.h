/* The settings that a link has by its kind, such as a macvlan's mode, and keeps when it changes namespace. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

struct nl_msg;
struct nlattr;

/* Reads an IFLA_INFO_DATA. The caller owns the result, which is NULL for a kind that is not in the table. */
json_t *link_kind_parse(const char *kind, const struct nlattr *data);

/* Adds settings, in the form of link_kind_parse(), to the IFLA_INFO_DATA that the request has open. */
int link_kind_write(const char *kind, const json_t *settings, struct nl_msg *request, struct error *err);

/* Gives link the "kindSettings" of found, if that has any and they differ. See netlink/link_json.h. */
int link_kind_restore(struct netlink *route, const json_t *link, const json_t *found, struct error *err);
