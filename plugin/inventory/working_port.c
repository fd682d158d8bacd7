#include "plugin/inventory/working_port.h"

#include <sys/param.h>

#include "base/text.h"
#include "plugin/inventory/policy.h"

#define PORTS_MAX 32
#define STEADY_MS (5 * 60 * 1000)

enum port_state { PORT_DEAD, PORT_IDLE, PORT_WORKS };

bool ports_have(unsigned ports, int port)
{
	return port >= PORTS_MAX ? ports == ~0U : ports & 1U << MAX(port, 0);
}

static int count_ports(const struct sysfs_device *sysfs)
{
	int links = sysfs->netdev_count > 1 ? MIN(sysfs->netdevs[sysfs->netdev_count - 1].port, PORTS_MAX) + 1
					    : 1;

	return MIN(MAX(links, sysfs->rdma_count ? (int)sysfs->rdma[0].port_count : 1), PORTS_MAX);
}

static bool has_active_port(const struct sysfs_rdma *rdma)
{
	for (size_t i = 0; i < rdma->port_count; i++) {
		if (rdma->ports[i].active != 0)
			return true;
	}
	return false;
}

/* A software device goes with its link. Of the hardware's, it is the first that is not dead. */
static void set_port(struct sysfs_device *sysfs, int port)
{
	sysfs->chosen_port = port;
	sysfs->chosen_rdma = 0;

	const struct sysfs_netdev *link = sysfs_device_link(sysfs);

	for (size_t i = sysfs->rdma_count > 1 ? sysfs->rdma_count : 0; i-- > 0;) {
		const struct sysfs_rdma *rdma = &sysfs->rdma[i];

		if (sysfs->rdma[0].parent ? link && text_equal(rdma->parent, link->name)
					  : !rdma->parent && has_active_port(rdma))
			sysfs->chosen_rdma = i;
	}
}

/* An Ethernet link that is merely down may well work in a pod. One that the host uses is not taken in
 * another's place. */
static enum port_state state_of(const struct host *host, const struct host_device *nic, int number)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct sysfs_netdev *netdev = sysfs_device_link_at(sysfs, number);
	const struct sysfs_rdma_port *port = sysfs->rdma_count && (size_t)number < sysfs->rdma[0].port_count
						     ? &sysfs->rdma[0].ports[number]
						     : NULL;
	bool shared = nic->group && nic->group->share_claims;

	if (port && (port->link_type == SYSFS_LINK_INFINIBAND || !sysfs->netdev_count))
		return port->active < 0 ? PORT_IDLE : port->active ? PORT_WORKS : PORT_DEAD;
	if (!netdev)
		return PORT_IDLE;

	struct link link = host_link(host, netdev);

	if (!link.up || !link.carrier)
		return link.up || shared ? PORT_DEAD : PORT_IDLE;
	return shared || !link_table_use(host->links, netdev->name).used ? PORT_WORKS : PORT_IDLE;
}

/* Those that are not excluded, and that by themselves would be in the device's group. A device that its first
 * port puts in no group is in that of a later one. */
static unsigned eligible_ports(const struct host *host, struct host_device *nic, int count)
{
	unsigned ports = 0;

	for (int port = 0; port < count; port++) {
		set_port(nic->sysfs, port);

		AUTO(subject_clear) struct selector_subject subject = subject_of_port(host, nic);
		const struct group *group = node_config_group_for(host->config, &subject, host->labels);

		if (node_config_excludes(host->config, &subject, host->labels))
			continue;
		if (group && !nic->group) {
			nic->group = group;
			ports = 0;
		}
		if (group == nic->group)
			ports |= 1U << port;
	}
	return ports ?: ~0U;
}

/* Whether the first port has died again soon after it was taken back, and has not been steady since. */
static bool follow_first_port(struct host_device *nic, int first, bool dead)
{
	msec_t now = clock_now();
	bool recent = nic->first_port_dead && now - nic->first_port_dead < STEADY_MS;

	nic->first_port_flaps = recent && (nic->first_port_flaps || (dead && nic->last_port == first));
	if (dead)
		nic->first_port_dead = now;
	return nic->first_port_flaps;
}

/* While none works, the choice stays as it was. So it does while the first flaps, or each flap would rewrite
 * the attributes. */
static int best_port(const struct host *host, struct host_device *nic, int count)
{
	int first = __builtin_ctz(nic->ports);
	int last = nic->last_port < count && ports_have(nic->ports, nic->last_port) ? nic->last_port : first;
	bool dead = state_of(host, nic, first) == PORT_DEAD;

	if (follow_first_port(nic, first, dead) && state_of(host, nic, last) == PORT_WORKS)
		return last;
	if (!dead)
		return first;
	for (int port = first + 1; port < count; port++) {
		if (ports_have(nic->ports, port) && state_of(host, nic, port) == PORT_WORKS)
			return port;
	}
	return last;
}

/* Once the holder's link has left, those that remain say nothing of it. */
static void follow_holder(struct host_device *nic)
{
	const struct device_facts *facts = &nic->held->facts;
	struct sysfs_device *sysfs = nic->sysfs;

	if (facts->port < 0 || facts->port >= PORTS_MAX)
		return;
	set_port(sysfs, facts->port);
	if (*facts->ifname && sysfs->netdev_count && !sysfs_device_link_at(sysfs, facts->port) &&
	    !text_equal(sysfs->netdevs[0].name, facts->ifname))
		nic->ports = 1U << facts->port;
}

static void take_speed(struct host_device *nic)
{
	const struct sysfs_netdev *link = sysfs_device_link_at(nic->sysfs, nic->sysfs->chosen_port);
	const struct sysfs_rdma_port *port = sysfs_device_port(nic->sysfs);
	int speed = link && link->carrier != 0 ? link->speed_mbps : -1;

	if (speed <= 0 && port && !nic->sysfs->rdma[0].parent)
		speed = port->speed_mbps;
	if (speed > 0)
		nic->speed_mbps = speed;
}

void working_port_choose(struct host *host, struct host_device *nic)
{
	struct sysfs_device *sysfs = nic->sysfs;
	int count = count_ports(sysfs);

	set_port(sysfs, 0);

	AUTO(subject_clear) struct selector_subject subject = subject_of(host, nic);

	nic->group = node_config_group_for(host->config, &subject, host->labels);
	nic->ports = ~0U;
	if (count > 1 && !node_config_excludes(host->config, &subject, host->labels)) {
		nic->ports = eligible_ports(host, nic, count);
		set_port(sysfs, best_port(host, nic, count));
	}
	if (nic->held && !nic->held->share_claims)
		follow_holder(nic);
	if ((sysfs->chosen_port || sysfs->chosen_rdma) && !sysfs->pf_id)
		take_speed(nic);
	nic->last_port = sysfs->chosen_port;
}
