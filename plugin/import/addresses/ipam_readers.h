/* What ipam.c and the readers of each IPAM plugin share. */
#pragma once

#include "plugin/config/values.h"
#include "plugin/import/addresses/pool_drafts.h"
#include "plugin/import/networks/ipam.h"

/* One network's addressing, as far as it has been read. */
struct addressing {
	struct import *import;
	struct network *network;
	struct source *plugin;
	const json_t *ipam, *args; /* within plugin; the second is args.cni, or NULL */
	const char *cni_name;

	enum ipam_type type;
	bool has_capability; /* "ips" */
	struct pool_draft *pools[LINK_ADDRESSES_MAX];
	struct ip addresses[LINK_ADDRESSES_MAX];
	size_t pool_count, address_count;
	struct ip gateways[2]; /* of routes that name none: IPv4's and IPv6's, or of no family */
};

/* Each returns false, after source_refuse(), to leave the network out. */
typedef bool ipam_reader(struct addressing *addressing);
ipam_reader host_local_read, whereabouts_read, nv_ipam_read;

/* The first of each family counts. It may be of no family. */
void addressing_add_gateway(struct addressing *addressing, const struct ip *gateway);

/* Names and checks a pool of the network's own, and takes it over. If it is left out, a note says why. */
void addressing_add_pool(struct addressing *addressing, struct pool_draft *draft);

/* The list "addresses", as static and whereabouts have it. */
void addressing_read_addresses(struct addressing *addressing);

/* The list "routes". Call it last, when the addresses and gateways are known. */
void addressing_read_routes(struct addressing *addressing);
