/* The link that a pod gets on top of one that stays with the host: a shared NIC's, or a partition's. */
#pragma once

#include "nic/pod_setup.h"

/* "macvlan", "ipvlan", "ipoib" or "vlan"; NULL if the NIC's mode makes no child. */
const char *pod_child_kind(const struct claimed_nic *nic);

/* For prepare: whether that parent can have the child that the settings ask for. */
int pod_child_check(const struct claimed_nic *nic, const struct link *parent, struct error *err);

/* Makes it in the NIC's pod, under the NIC's tag. The parent is in source. */
int pod_child_make(const struct claimed_nic *nic, const struct netns *source, const struct link *parent,
		   struct error *err);

/* The step of interface.child: puts back a mode that a container has changed. */
int pod_child_mend(const struct pod_setup *setup, struct error *err);
