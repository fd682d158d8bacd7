/* Getting a link into the pod, and out of it again. */
#pragma once

#include "nic/claimed_nic.h"

/* Fails if the NIC's pod has a link of the name that this field of the config gives. */
int pod_link_check_name(const struct claimed_nic *nic, const char *name, const char *field,
			struct error *err);
int pod_link_refuse_name(const char *name, const char *field, struct error *err);

/* Moves the device's link into the NIC's pod, or makes a child of it there, under the NIC's tag. */
int pod_link_bring(const struct claimed_nic *nic, struct link *ret, struct error *err);

/* The link that a CNI plugin has put in the NIC's pod. Fails in words if there is none. */
int pod_link_verify(const struct claimed_nic *nic, struct link *ret, struct error *err);

/* Removes routing rules that came with a link, and the tables that would outlast it. */
int pod_link_remove_rules(const json_t *rules, const struct netns *pod, struct error *err);

/* Moves it to the host under the tag, or deletes it if it is a child. */
int pod_link_remove(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
		    struct error *err);

/* For a child that is not in its pod: deletes it on the host, where it would make its parent count as used. A
 * dying namespace sends an IPoIB child there, a moment after it was let go. */
int pod_link_delete_stray(const struct claimed_nic *nic, bool pod_is_gone, struct error *err);
