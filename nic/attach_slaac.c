/* interface.slaac in a pass. The kernel makes the addresses. It would put the router in the pod's main table,
 * so it is told to leave routers alone, and the hook listens for one itself. */
#include <netinet/icmp6.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "nic/attach_lease.h"
#include "nic/pod_lease.h"

#define FIRST_PAUSE 1000
#define LONGEST_PAUSE 4000
#define PACKETS_PER_LOOK 64
#define NOT_FORWARDED 255 /* the hop limit that proves a packet to be from this link */

static int open_socket(const struct netns *pod, int index)
{
	struct error ignored;
	AUTO(netns_leave) int outside = netns_enter(pod, &ignored);
	AUTO_FD int fd =
		outside < 0 ? -1 : socket(AF_INET6, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_ICMPV6);
	const int on = 1, hops = NOT_FORWARDED;
	struct icmp6_filter filter;

	ICMP6_FILTER_SETBLOCKALL(&filter);
	ICMP6_FILTER_SETPASS(ND_ROUTER_ADVERT, &filter);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) < 0 ||
	    setsockopt(fd, IPPROTO_ICMPV6, ICMP6_FILTER, &filter, sizeof(filter)) < 0 ||
	    setsockopt(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, &hops, sizeof(hops)) < 0)
		return -1;
	return TAKE_FD(fd);
}

/* The kernel asks only as the link comes up, and not at all if the pod's defaults say so. This fails until
 * the link has its link-local address. */
static void solicit(struct attach_lease *own, int index)
{
	const struct nd_router_solicit question = { { .icmp6_type = ND_ROUTER_SOLICIT } };
	const struct sockaddr_in6 routers = { AF_INET6, .sin6_addr.s6_addr = { 0xff, 0x02, [15] = 2 },
					      .sin6_scope_id = index };

	if (sendto(own->router_socket, &question, sizeof(question), 0, (const struct sockaddr *)&routers,
		   sizeof(routers)) > 0)
		own->solicit_at = clock_now() + clock_backoff(&own->backoff, FIRST_PAUSE, LONGEST_PAUSE);
}

/* Returns false if nothing was waiting. The first default router that this pass hears is the link's. */
static bool hear(struct attach_lease *own, int index)
{
	struct nd_router_advert advertisement;
	struct sockaddr_in6 from;
	struct iovec content = { &advertisement, sizeof(advertisement) };
	int hops = 0;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(hops))];
	struct msghdr packet = { &from, sizeof(from), &content, 1, control, sizeof(control), 0 };
	ssize_t size = recvmsg(own->router_socket, &packet, 0);

	if (size < 0)
		return false;
	if (CMSG_FIRSTHDR(&packet))
		memcpy(&hops, CMSG_DATA(CMSG_FIRSTHDR(&packet)), sizeof(hops));
	if (size != sizeof(advertisement) || advertisement.nd_ra_type != ND_ROUTER_ADVERT ||
	    hops != NOT_FORWARDED || !IN6_IS_ADDR_LINKLOCAL(&from.sin6_addr) ||
	    (int)from.sin6_scope_id != index)
		return true;
	if (!own->heard_router) {
		free(TAKE(own->lease.slaac.router));
		free(TAKE(own->lease.slaac.stand_in));
	}
	own->heard_router = true;
	if (advertisement.nd_ra_router_lifetime && !own->lease.slaac.router) {
		struct ip router = { AF_INET6, .prefix = 128 };

		memcpy(router.bytes, &from.sin6_addr, sizeof(router.bytes));
		own->lease.slaac.router = xstrdup(ip_text(&router).text);
	}
	return true;
}

bool attach_slaac_lacks(struct attach_item *item)
{
	struct attach_lease *own = item->lease;
	const struct link *link = item->addressed;
	struct error ignored;

	if (!item->nic.settings->interface.slaac)
		return false;
	if (own->router_socket < 0)
		own->router_socket = open_socket(item->nic.pod, link->index);
	for (int i = 0; i < PACKETS_PER_LOOK && hear(own, link->index); i++)
		;

	/* A container that restarts on a link with its address does not depend on the router. */
	bool lacks = pod_lease_read_slaac(&item->nic, link, &own->lease, &ignored) != 0 ||
		     !own->lease.slaac.addresses || !(own->heard_router || own->lease.stored);
	/* One question is always worth asking: the answer brings back a prefix's route that was deleted. */
	if (link->running && (lacks || !own->solicit_at) && clock_until(own->solicit_at) == 0)
		solicit(own, link->index);
	return lacks;
}

int attach_slaac_require(const struct attach_item *item, struct error *err)
{
	const struct link *link = item->addressed;
	const char *cause = "no router advertised itself; check that its network has one that does";

	if (!item->nic.settings->interface.slaac || item->lease->lease.slaac.addresses)
		return 0;
	if (!link->carrier)
		cause = "it had no carrier; check the cable and the switch's port";
	else if (item->lease->heard_router)
		cause = "a router answered, but either it advertises no /64 prefix for autoconfiguration, or "
			"another host has the address";
	return error_set(err, -ETIMEDOUT, "interface.slaac: %s got no address in %d s: %s", link->name,
			 ATTACH_PATIENCE / 1000, cause);
}
