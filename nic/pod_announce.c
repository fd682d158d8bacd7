#include "nic/pod_announce.h"

#include <linux/neighbour.h>
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netpacket/packet.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

/* The kernel asks for an address from the first of the link's whose subnet has it. */
static bool is_first_of_subnet(const json_t *addresses, size_t position, const struct ip *own)
{
	struct ip subnet;

	for (size_t i = 0; i <= position; i++)
		if (ip_at(json_array_get(addresses, i), "address", &subnet) && ip_contains(&subnet, own))
			return i == position;
	return false;
}

/* An ARP request for the sender's own address is an announcement. */
static int ask_for_own(const struct pod_setup *setup, const struct ip *own, struct error *err)
{
	json_auto_t *entry = json_pack("{ss si si}", "destination", ip_text(own).text, "state", NUD_NONE,
				       "flags", NTF_USE);
	struct netlink *route = setup->nic->pod->route;
	int rc = ip_entry_add(route, IP_NEIGHBORS, setup->link->index, entry, err);

	return rc ?: ip_entry_remove(route, IP_NEIGHBORS, setup->link->index, entry, err);
}

/* Only where there is no other way: closing this socket takes longer than the rest of the hook. */
static int send_arp(int *fd, const struct link *link, const struct ip *own)
{
	struct ether_arp request = { .ea_hdr = { htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN,
						 sizeof(request.arp_spa), htons(ARPOP_REQUEST) } };
	struct sockaddr_ll all = { .sll_family = AF_PACKET,
				   .sll_protocol = htons(ETHERTYPE_ARP),
				   .sll_ifindex = link->index,
				   .sll_halen = ETH_ALEN };

	memset(all.sll_addr, 0xff, ETH_ALEN);
	hwaddr_parse(link->mac, request.arp_sha, ETH_ALEN);
	memcpy(request.arp_spa, own->bytes, sizeof(request.arp_spa));
	memcpy(request.arp_tpa, own->bytes, sizeof(request.arp_tpa));
	if (*fd < 0)
		*fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (*fd < 0 || sendto(*fd, &request, sizeof(request), 0, (struct sockaddr *)&all, sizeof(all)) < 0)
		return -errno;
	return 0;
}

static int send_advertisement(const struct link *link, const struct ip *own)
{
	struct {
		struct nd_neighbor_advert header;
		struct nd_opt_hdr option;
		uint8_t mac[ETH_ALEN];
	} advertisement = { .option = { ND_OPT_TARGET_LINKADDR, 1 } };
	struct sockaddr_in6 from = { .sin6_family = AF_INET6, .sin6_scope_id = link->index }, all = from;
	const int hops = 255; /* Receivers insist on it. */
	AUTO_FD int fd = socket(AF_INET6, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_ICMPV6);

	memcpy(&from.sin6_addr, own->bytes, sizeof(from.sin6_addr));
	all.sin6_addr = (struct in6_addr){ .s6_addr = { 0xff, 0x02, [15] = 1 } };
	advertisement.header.nd_na_type = ND_NEIGHBOR_ADVERT;
	advertisement.header.nd_na_flags_reserved = ND_NA_FLAG_OVERRIDE;
	advertisement.header.nd_na_target = from.sin6_addr;
	hwaddr_parse(link->mac, advertisement.mac, ETH_ALEN);
	if (fd < 0 || setsockopt(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, &hops, sizeof(hops)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, link->name, strlen(link->name)) < 0 ||
	    bind(fd, (struct sockaddr *)&from, sizeof(from)) < 0 ||
	    sendto(fd, &advertisement, sizeof(advertisement), 0, (struct sockaddr *)&all, sizeof(all)) < 0)
		return -errno;
	return 0;
}

/* Like the kernel's own announcements, one that cannot be sent is done without. */
static int send_own(const struct pod_setup *setup, int *packets, const struct ip *own, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(setup->nic->pod, err);

	if (outside < 0)
		return outside;

	int rc = own->family == AF_INET ? send_arp(packets, setup->link, own)
					: send_advertisement(setup->link, own);
	if (rc < 0)
		log_warn("%s was not announced: %s", ip_text(own).text, strerror(-rc));
	return 0;
}

static bool is_turned_off(const struct ip_config *config, int family)
{
	const json_t *value =
		json_object_get(config->sysctls, family == AF_INET ? "net.ipv4.conf.IFNAME.arp_notify"
								   : "net.ipv6.conf.IFNAME.ndisc_notify");

	return json_is_integer(value) ? !json_integer_value(value)
				      : text_equal(json_string_value(value), "0");
}

static int announce_each(const struct pod_setup *setup, struct error *err)
{
	const json_t *addresses = setup->config->entries[IP_ADDRESSES];
	AUTO_FD int packets = -1;
	struct ip own;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < json_array_size(addresses); i++) {
		if (!ip_own_address(json_array_get(addresses, i), &own) ||
		    is_turned_off(setup->config, own.family))
			continue;
		if (own.family == AF_INET && is_first_of_subnet(addresses, i, &own))
			rc = ask_for_own(setup, &own, err);
		else
			rc = send_own(setup, &packets, &own, err);
	}
	return rc;
}

/* With arp_notify and ndisc_notify, the kernel announces every address whenever a link-layer address is set,
 * even the broadcast address to what it is. But it also empties the link's neighbour table, and a moment
 * later deletes its GIDs and adds them again in another order. */
int pod_announce(const struct pod_setup *setup, bool has_gids, struct error *err)
{
	const struct link *link = setup->link;
	int rc = 0;

	if (has_gids)
		rc = announce_each(setup, err);
	else if (*link->broadcast)
		rc = link_set_broadcast(setup->nic->pod->route, link->index, link->broadcast, err);
	return rc < 0 ? error_wrap(err, rc, "announce the link's addresses")
		      : pod_setup_neighbors(setup, err);
}
