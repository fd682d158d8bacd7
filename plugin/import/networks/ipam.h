/* Addressing: from the IPAM plugins' configs, pools and leases to address pools and a link's settings.
 * docs/import-addresses.md has the rules. */
#pragma once

#include "plugin/import/networks/network.h"
#include "plugin/import/source.h"

/* Reads the main plugin's ipam, and what its args.cni say to that, into the network. cni_name is the CNI
 * config's own name, or NULL. Returns false, after source_refuse(), to leave the network out. */
bool import_ipam(struct network *network, struct source *plugin, const char *cni_name);

/* Changes a copy of the class's interface as the network's IPAM heeded "ips" in a pod's networks annotation.
 * -ENOENT, with no error text, if it did not heed them. A failure leaves the copy as it was. */
int ipam_request_addresses(const struct network *network, const json_t *ips, json_t *interface,
			   struct error *err);
