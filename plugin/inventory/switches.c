#include "plugin/inventory/switches.h"

#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/lldp/lldp_port.h"
#include "state/locks.h"
#include "state/paths.h"

#define NOTES_LIMIT (4 * 1024 * 1024)
#define RETRY_MS 1000
#define EVENTS_AT_ONCE 32

struct switches {
	int epoll, wake, timer; /* negative in a command, which only reads the daemon's notes */
	struct lldpd *lldpd;
	bool lldpd_has_spoken, deafness_logged;

	struct string_set
		ports; /* the ids of the devices that have the cables, each with a struct lldp_port */
	json_t *notes; /* by id: what the devices were last made from */
	bool unsaved, save_failed;
};

/* A device that is in a pod matches no selector, and goes by the group that it had at prepare. */
static const struct group *asking_group(const struct host *host, const struct host_device *nic)
{
	const struct group *group = nic->group;

	if (nic->held && nic->held->group && !(group && nic->held->share_claims))
		group = node_config_group(host->config, nic->held->group);
	return group && group->lldp ? group : NULL;
}

static struct lldp_port *port_of(const struct host *host, const struct host_device *nic)
{
	return string_set_value(&host->switches->ports, (host_pf_of(host, nic) ?: nic)->id);
}

static json_t *load_notes(const char *state_dir)
{
	AUTO_FREE char *path = state_dir ? state_path(state_dir, STATE_SWITCHES, NULL) : NULL;
	json_auto_t *notes = NULL;
	struct error err;
	int rc = path ? json_read_file(path, NOTES_LIMIT, 0, &notes, &err) : -ENOENT;

	if (rc < 0 && rc != -ENOENT)
		log_warn("the switches are unknown until the daemon hears them: %s", err.text);
	return json_is_object(notes) ? TAKE(notes) : json_object();
}

static int save_notes(const char *state_dir, const json_t *notes, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_SWITCHES, NULL);
	AUTO_FD int lock = state_lock(state_dir, LOCK_SWITCHES, NULL, 0, err);

	return lock < 0 ? lock : json_write_file(path, notes, 0600, FILE_VOLATILE, err);
}

static int watch(int epoll, int fd)
{
	return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN });
}

static int start_hearing(struct host *host, struct error *err)
{
	struct switches *switches = host->switches;

	switches->epoll = epoll_create1(EPOLL_CLOEXEC);
	switches->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	switches->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (switches->epoll < 0 || switches->wake < 0 || switches->timer < 0 ||
	    watch(switches->epoll, switches->wake) < 0 || watch(switches->epoll, switches->timer) < 0 ||
	    watch(host->events, switches->epoll) < 0)
		return error_sys(err, -errno, "set up its events");
	return lldpd_start(host->options->lldpd_root ?: "/", switches->wake, &switches->lldpd, err);
}

static bool open_switches(struct host *host)
{
	struct error err;

	host->switches = xcalloc(1, sizeof(*host->switches));
	*host->switches = (struct switches){ -1, -1, -1, .notes = load_notes(host->state_dir) };
	if (!host->live || start_hearing(host, &err) == 0)
		return true;
	log_error("cannot follow LLDP: %s", err.text);
	switches_close(host);
	return false;
}

static void free_ports(struct string_set *ports)
{
	STRING_SET_FOREACH(member, ports) {
		if (member->value)
			lldp_port_free(member->value);
	}
	string_set_clear(ports);
}

void switches_close(struct host *host)
{
	AUTO_FREE struct switches *switches = TAKE(host->switches);

	if (!switches)
		return;
	lldpd_stop(switches->lldpd);
	free_ports(&switches->ports);
	drop_fd(&switches->epoll);
	drop_fd(&switches->wake);
	drop_fd(&switches->timer);
	json_decref(switches->notes);
}

static void log_switch(const struct lldp_port *port, const char *id)
{
	const struct lldp_neighbour *found = lldp_port_switch(port);
	const char *link = *port->link ? port->link : id;

	if (found)
		log_info("%s leads to port %s of the switch %s", link, found->port, found->name);
	else
		log_info("the switch of %s is no longer heard", link);
}

/* Returns whether the port's devices must be made again. */
static bool update_note(struct switches *switches, const char *id, const struct lldp_port *port)
{
	json_auto_t *note = lldp_port_note(port);
	json_t *old = json_object_get(switches->notes, id);
	bool changed = !json_same_text(old, note, "switch") || !json_same_text(old, note, "switchPort");

	switches->unsaved |= (old || note) && !json_equal(old, note);
	if (note)
		json_object_set(switches->notes, id, note);
	else
		json_object_del(switches->notes, id);
	if (changed)
		log_switch(port, id);
	return changed;
}

static void complain_of_deafness(struct switches *switches, const struct lldp_port *port)
{
	if (switches->deafness_logged || !switches->lldpd_has_spoken || port->lldpd_answers || !port->index ||
	    port->fd >= 0)
		return;
	switches->deafness_logged = true;
	log_warn("cannot learn the switch of %s: no lldpd answers, and listening %s%s", port->link,
		 port->fd == -EPERM ? "needs CAP_NET_RAW" : "fails: ",
		 port->fd == -EPERM ? "" : strerror(-port->fd));
}

/* Lets each port do what is due, and sets the timer. Returns whether a device has become dirty. */
static bool tend(struct host *host)
{
	struct switches *switches = host->switches;
	msec_t now = clock_now(), next = NEVER;
	bool dirty = false;
	struct error err;

	STRING_SET_FOREACH(member, &switches->ports) {
		struct host_device *owner = host_find(host, member->text);
		msec_t due = lldp_port_tend(member->value, now);

		next = MIN(next, due);
		complain_of_deafness(switches, member->value);
		if (update_note(switches, member->text, member->value) && owner) {
			host_make_dirty(host, owner);
			dirty = true;
		}
	}
	if (switches->unsaved && host->state_dir) {
		int rc = save_notes(host->state_dir, switches->notes, &err);

		if (rc < 0 && !switches->save_failed)
			log_warn("cannot note the switches, and will try again: %s", err.text);
		switches->unsaved = switches->save_failed = rc < 0;
		next = rc < 0 ? MIN(next, now + RETRY_MS) : next;
	}

	msec_t wait = next == NEVER ? 0 : MAX(next - now, 1);
	timerfd_settime(switches->timer, 0,
			&(struct itimerspec){ .it_value = { wait / 1000, wait % 1000 * 1000000 } }, NULL);
	return dirty;
}

/* Takes the port over from those of the last round, or else starts it from the notes. */
static struct lldp_port *add_port(struct host *host, const struct host_device *owner, struct string_set *last)
{
	struct switches *switches = host->switches;
	struct lldp_port *port = TAKE(string_set_add(last, owner->id)->value);
	const struct sysfs_netdev *netdev = owner->sysfs ? sysfs_device_link(owner->sysfs) : NULL;
	struct link link = netdev ? host_link(host, netdev) : (struct link){ 0 };

	if (!port) {
		port = lldp_port_new(host->route, switches->epoll);
		lldp_port_recall(port, json_object_get(switches->notes, owner->id), clock_now());
	}
	lldp_port_set_link(port, link.index && link.type == ARPHRD_ETHER ? &link : NULL);
	port->in_pod = owner->held && owner->held_in_this_boot;
	free(TAKE(port->expected));
	return string_set_add(&switches->ports, owner->id)->value = port;
}

static void ask_lldpd_about_ports(struct switches *switches)
{
	AUTO_FREE char *links = NULL;

	STRING_SET_FOREACH(member, &switches->ports) {
		const struct lldp_port *port = member->value;

		if (port->index)
			text_append(&links, ",", "%s", port->link);
	}
	lldpd_set_links(switches->lldpd, links);
}

void switches_follow(struct host *host)
{
	if (!node_config_needs_lldp(host->config)) {
		switches_close(host);
		return;
	}
	if (!host->switches && !open_switches(host))
		return;

	AUTO(free_ports) struct string_set last = string_set_take(&host->switches->ports);

	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		const struct group *group = asking_group(host, nic);

		if (group) {
			struct lldp_port *port =
				port_of(host, nic) ?: add_port(host, host_pf_of(host, nic) ?: nic, &last);

			port->expected = port->expected ?: xstrdup(group->expect.switch_name);
		}
	}
	if (!host->live)
		return;
	ask_lldpd_about_ports(host->switches);
	/* The devices have been picked for this round, so tend() has its turn after it. */
	eventfd_write(host->switches->wake, 1);
}

/* Whatever its group, any device of a port can send through it. */
static void find_senders(const struct host *host)
{
	STRING_SET_FOREACH(member, &host->switches->ports)
		((struct lldp_port *)member->value)->shared = false;
	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		struct lldp_port *port =
			nic->occupied || (nic->held && nic->held_in_this_boot) ? port_of(host, nic) : NULL;

		if (port)
			port->shared = true;
	}
}

bool switches_drain(struct host *host)
{
	struct switches *switches = host->switches;
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = switches && host->live ? epoll_wait(switches->epoll, events, EVENTS_AT_ONCE, 0) : 0;
	AUTO(lldpd_answer_clear) struct lldpd_answer answer = { 0 };
	msec_t now = clock_now();
	eventfd_t ignored;

	if (count <= 0)
		return false;
	eventfd_read(switches->wake, &ignored);
	find_senders(host);
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr)
			lldp_port_receive(events[i].data.ptr, now);
	}
	if (lldpd_take(switches->lldpd, &answer)) {
		switches->lldpd_has_spoken = true;
		STRING_SET_FOREACH(member, &switches->ports)
			lldp_port_take_answer(member->value, &answer, now);
	}
	return tend(host);
}

const struct lldp_neighbour *switches_find(const struct host *host, const struct host_device *nic)
{
	const struct lldp_port *port = host->switches && asking_group(host, nic) ? port_of(host, nic) : NULL;

	return port ? lldp_port_switch(port) : NULL;
}

char *switches_fault(const struct host *host, const struct host_device *nic, const char *pattern)
{
	const struct lldp_neighbour *found = pattern ? switches_find(host, nic) : NULL;

	if (!found || lldp_neighbour_matches(found, pattern))
		return NULL;

	AUTO_FREE char *name = lldp_text_shorten(found->name), *port = lldp_text_shorten(found->port);
	return xasprintf("its cable leads to port %s of the switch %s, but %s is expected", port, name,
			 pattern);
}
