/* The kinds of value that both the node config and NicConfig have. For this folder and the importer. */
#pragma once

#include "base/address.h"
#include "plugin/config/schema.h"

#define MTU_MIN 68
#define MTU_MIN_IPV6 1280
#define MTU_MAX 65535
#define ROUTE_MTU_MAX 65520
#define ROUTE_MSS_MAX 65495
#define LINK_ADDRESSES_MAX 16 /* or as many pools */
#define LINK_ROUTES_MAX 128

extern const struct type value_label;   /* a DNS label */
extern const struct type value_host_ip; /* a unicast address with no prefix length */
extern const struct type value_subnet;  /* a network in CIDR form; a lone address is a network of one */

/* Whether the text has from 1 to most characters, all from the set. */
bool value_made_of(const char *text, const char *set, size_t most);
bool value_is_printable(const char *text);
bool value_is_unicast(const struct ip *ip);
/* What follows "<DNS subdomain>/", or all of a text with no '/'. NULL if the domain is bad or too long. */
const char *value_after_domain(const char *text, size_t domain_max);

/* An address in normal form. Its family is 0 if the value is missing. */
struct ip value_ip(const json_t *value);

/* Adds the ranges of a text such as "0,2-7,0x10" to an array of [first, last]. False if one is malformed
 * or reaches outside [min, max]. */
bool ranges_parse(const char *text, json_int_t min, json_int_t max, json_t *ranges);
bool ranges_contain(const json_t *ranges, json_int_t number);
