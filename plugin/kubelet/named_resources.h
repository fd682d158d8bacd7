/* The adapter for Kubernetes 1.30, where the kubelet writes the slices and passes on the allocation. */
#pragma once

#include "plugin/kubelet/message.h"
#include "plugin/model/allocation.h"
#include "plugin/model/device.h"
#include "proto/named_resources.pb-c.h"

/* An attribute's name as 1.30 allows it, which is a DNS subdomain; NULL if nothing is left of it.
 *
 *   pciAddress                        pci-address
 *   resource.kubernetes.io/pciBusID   pci-bus-id            the standard domains are dropped
 *   example.com/rail_id               example.com.rail-id   an administrator's is kept
 */
char *named_resources_spell(struct arena *arena, const char *attribute);

/* What NodeListAndWatchResources sends. It lives in the arena, and borrows from the list. */
Named__List *named_resources_list(struct arena *arena, const struct device_list *list);

/* The caller frees *ret with allocation_free(). */
int named_resources_allocation(Named__Handle *const *handles, size_t count, struct allocation **ret,
			       struct error *err);
