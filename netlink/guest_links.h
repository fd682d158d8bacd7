/* Links in other namespaces that sit on a link of this one, which itself shows no sign of them.
 *
 * Only a namespace that this one has an ID for can be seen. The kernel makes one when a link moves there, or
 * has its peer there. */
#pragma once

#include "netlink/socket.h"

struct guest_link {
	int lower; /* the index of the link that it sits on */
	char kind[16];
};

/* The caller frees *ret, also after a failure. It needs CAP_NET_ADMIN, and finds none without. */
int guest_links_list(struct netlink *route, struct guest_link **ret, size_t *ret_count, struct error *err);

/* Gives a namespace an ID unless it has one, for a link that is made there. A failure is ignored. */
void guest_links_expect(struct netlink *route, int netns_fd);
