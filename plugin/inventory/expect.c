#include "plugin/inventory/expect.h"

#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "plugin/inventory/error_rate.h"
#include "plugin/inventory/switches.h"

#define LIMIT_CLAUSE ", and the limit is %d"

struct measures {
	/* Of its own port. A figure is read once at any moment, however many VFs ask. */
	msec_t speed_at, pcie_at, errors_at;
	int speed_mbps;
	struct pcie_link pcie;
	struct error_rate *errors; /* or NULL */
	int port, link_index;      /* whose counters those are */

	/* Of the device that is judged. */
	int via_speed_mbps;
	char *fault;
	char *rate_fault; /* the last reason that gave a rate, and the limit that it names */
	int rate_limit;
	msec_t resumed_until;
};

static struct measures *measures_of(struct host_device *nic)
{
	nic->measures = nic->measures ?: xcalloc(1, sizeof(*nic->measures));
	return nic->measures;
}

void expect_forget(struct host_device *nic)
{
	if (!nic->measures)
		return;
	free(nic->measures->errors);
	free(nic->measures->fault);
	free(nic->measures->rate_fault);
	free(TAKE(nic->measures));
}

/* A read of a PF that is being set up would wait for its driver. */
static bool is_due(const struct host_device *source, msec_t *read_at, msec_t now)
{
	bool due = *read_at != now && !source->changing;

	*read_at = now;
	return due;
}

/* The speed and the errors of a port without a link mean nothing. */
static bool has_link(const struct host *host, const struct sysfs_device *sysfs)
{
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);
	const struct sysfs_netdev *netdev = sysfs_device_link(sysfs);

	if (!netdev || (port && port->link_type == SYSFS_LINK_INFINIBAND))
		return port && port->active != 0;

	struct link link = host_link(host, netdev);

	return link.up && link.carrier;
}

static char *port_name(const struct sysfs_device *sysfs)
{
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);
	const struct sysfs_netdev *netdev = sysfs_device_link(sysfs);

	if (port && (!netdev || port->link_type == SYSFS_LINK_INFINIBAND))
		return xasprintf("port %d of %s", port->number, sysfs->rdma[sysfs->chosen_rdma].name);
	return xasprintf("link %s", netdev ? netdev->name : sysfs->name);
}

static void read_speed(struct host *host, struct host_device *source, msec_t now)
{
	struct measures *measures = measures_of(source);
	const struct sysfs_device *sysfs = source->sysfs;
	int last = measures->speed_mbps;

	if (!is_due(source, &measures->speed_at, now))
		return;
	measures->speed_mbps =
		has_link(host, sysfs) ? gauge_port_speed(host->root, sysfs, sysfs->chosen_port, last) : -1;
}

static char *slowness(const char *whose, const char *what, int speed, int least)
{
	if (speed <= 0 || speed >= least)
		return NULL;
	return xasprintf("%s%s runs at %d Mb/s, not the expected %d", whose, what, speed, least);
}

static char *speed_fault(struct host *host, struct host_device *nic, struct host_device *source, int least,
			 msec_t now)
{
	struct measures *own = measures_of(nic);
	bool shared = nic->held ? nic->held->share_claims : nic->group->share_claims;

	/* A shared NIC's traffic leaves by its bond or parent. */
	if (shared && *nic->via.name) {
		AUTO_FREE char *via = xasprintf("link %s", nic->via.name);

		own->via_speed_mbps = gauge_link_speed(host->root, nic->via.name, own->via_speed_mbps);
		if (own->via_speed_mbps > 0)
			return slowness("", via, own->via_speed_mbps, least);
	}
	read_speed(host, source, now);

	AUTO_FREE char *name = port_name(source->sysfs);

	return slowness(source == nic ? "" : "its PF's ", name, source->measures->speed_mbps, least);
}

static char *pcie_fault(const struct host *host, const struct host_device *nic, struct host_device *source,
			msec_t now)
{
	struct measures *measures = measures_of(source);
	const struct pcie_link *link = &measures->pcie;

	if (is_due(source, &measures->pcie_at, now))
		gauge_pcie(host->root, source->sysfs, &measures->pcie);
	if (!link->width)
		return NULL;

	AUTO_FREE char *what = text_equal(link->address, source->sysfs->pci_address)
				       ? xasprintf("its %sPCIe link", source == nic ? "" : "PF's ")
				       : xasprintf("the link of the PCIe switch %s", link->address);

	if (link->width >= link->full_width)
		return xasprintf("%s runs at %g of %g GT/s", what, link->speed / 1000.0,
				 link->full_speed / 1000.0);
	return xasprintf("%s runs at x%d of x%d%s", what, link->width, link->full_width,
			 link->width == link->slot_width ? ", which is all that its slot has" : "");
}

static const struct error_rate *read_errors(const struct host *host, struct host_device *source, msec_t now)
{
	struct measures *measures = measures_of(source);
	const struct sysfs_device *sysfs = source->sysfs;
	int64_t values[ERROR_COUNTERS];

	measures->errors = measures->errors ?: xcalloc(1, sizeof(*measures->errors));
	if (!is_due(source, &measures->errors_at, now))
		return measures->errors;

	const struct sysfs_netdev *netdev = sysfs_device_link(sysfs);
	int link_index = netdev ? host_link(host, netdev).index : 0;
	bool counts = has_link(host, sysfs);

	for (size_t i = 0; i < ERROR_COUNTERS; i++)
		values[i] = gauge_counter(host->root, sysfs, sysfs->chosen_port, &port_counters[i]);
	/* Neither what a pulled cable has caused counts, nor the difference to another link's counters. */
	if (!counts || measures->port != sysfs->chosen_port || measures->link_index != link_index)
		error_rate_skip(measures->errors);
	error_rate_add(measures->errors, values, now);
	if (!counts)
		error_rate_skip(measures->errors);
	measures->port = sysfs->chosen_port;
	measures->link_index = link_index;
	return measures->errors;
}

/* The rate that the last daemon found stands until this one has counted for a whole minute. */
static void resume_rate_fault(struct host_device *nic, int limit, msec_t now)
{
	struct measures *own = measures_of(nic);

	if (own->rate_fault || !nic->health.fault)
		return;

	AUTO_FREE char *ending = xasprintf(LIMIT_CLAUSE, limit);

	if (!text_ends_with(nic->health.fault, ending))
		return;
	own->rate_fault = xstrdup(nic->health.fault);
	own->rate_limit = limit;
	own->resumed_until = now + ERROR_RATE_SECONDS * 1000LL;
}

/* The reason keeps the rate that it began with for as long as it is in use. */
static char *error_fault(const struct host *host, struct host_device *nic, struct host_device *source,
			 int limit, msec_t now)
{
	const struct error_rate *rate = read_errors(host, source, now);
	const struct port_counter *stuck = error_rate_stuck(rate), *worst = NULL;
	int64_t sum = error_rate_sum(rate, &worst);
	struct measures *own = measures_of(nic);

	resume_rate_fault(nic, limit, now);
	if (!stuck && sum <= limit)
		return now < own->resumed_until && own->rate_limit == limit ? xstrdup(own->rate_fault) : NULL;

	AUTO_FREE char *name = port_name(source->sysfs);
	const char *whose = source == nic ? "" : "its PF's ";

	if (stuck)
		return xasprintf("%s%s has %s stuck at its maximum of %lld, and the counter must be cleared",
				 whose, name, path_last(stuck->path), (long long)stuck->ceiling);
	if (!own->rate_fault || own->rate_limit != limit ||
	    !(text_equal(own->rate_fault, own->fault) || text_equal(own->rate_fault, nic->health.fault))) {
		free(own->rate_fault);
		own->rate_fault =
			xasprintf("%s%s had %lld error%s in a minute, mostly %s" LIMIT_CLAUSE, whose, name,
				  (long long)sum, sum == 1 ? "" : "s", path_last(worst->path), limit);
		own->rate_limit = limit;
	}
	return xstrdup(own->rate_fault);
}

/* By name for a claimed device, which matches no selector while it is in a pod. */
static const struct expectations *expectations_of(const struct host *host, const struct host_device *nic)
{
	const struct group *group = nic->group;

	if (nic->held)
		group = nic->held->group ? node_config_group(host->config, nic->held->group) : NULL;
	return group && nic->sysfs ? &group->expect : NULL;
}

/* All are measured even if the first fails, so that the rate has no gap. */
static char *measure(struct host *host, struct host_device *nic, const struct expectations *expect,
		     msec_t now)
{
	struct host_device *source = host_pf_of(host, nic) ?: nic;
	AUTO_FREE char *speed = NULL, *pcie = NULL, *errors = NULL;

	if (expect->min_speed_mbps)
		speed = speed_fault(host, nic, source, expect->min_speed_mbps, now);
	if (expect->full_pcie_width)
		pcie = pcie_fault(host, nic, source, now);
	if (expect->max_errors_per_minute >= 0)
		errors = error_fault(host, nic, source, expect->max_errors_per_minute, now);
	return TAKE(speed) ?: TAKE(pcie) ?: TAKE(errors);
}

char *expect_fault(struct host *host, struct host_device *nic, msec_t now)
{
	const struct expectations *expect = expectations_of(host, nic);

	nic->measured = expect && expectations_are_measured(expect);
	if (!expect)
		return NULL;

	char *fault = nic->measured ? measure(host, nic, expect, now) : NULL;

	if (nic->measures) {
		free(nic->measures->fault);
		nic->measures->fault = xstrdup(fault);
	}
	return fault ?: switches_fault(host, nic, expect->switch_name);
}

void expect_poll(struct host *host, struct host_device *nic, msec_t now)
{
	const struct expectations *expect = nic->dirty ? NULL : expectations_of(host, nic);
	AUTO_FREE char *fault = expect ? measure(host, nic, expect, now) : NULL;

	/* Reading it again brings the attribute speedMbps up to date as well. */
	if (expect && !text_equal(fault, measures_of(nic)->fault)) {
		host_mark(host, nic->sysfs->pf_id ?: nic->id);
		host_make_dirty(host, nic);
	}
}
