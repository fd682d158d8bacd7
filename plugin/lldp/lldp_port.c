#include "plugin/lldp/lldp_port.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "netlink/cable.h"
#include "plugin/lldp/lldp_frame.h"
#include "state/record.h"

/* A flood gets no more of the daemon's time than this. */
#define FRAMES_AT_ONCE 256
#define REST_MS 250
#define REOPEN_MS 30000
/* A daemon that starts with the node must leave the link the time to come up, and the switch to speak. */
#define RECALLED_TTL 120

/* What is looked up at most once for the frames or the sightings that are taken together. */
struct lldp_batch {
	struct lldp_hearing how;
	struct string_set near_macs;
	bool has_macs, has_plugging;
};

static void batch_clear(struct lldp_batch *batch)
{
	string_set_clear(&batch->near_macs);
}

struct lldp_port *lldp_port_new(struct netlink *route, int epoll)
{
	struct lldp_port *port = xcalloc(1, sizeof(*port));

	port->route = route;
	port->epoll = epoll;
	port->fd = -ENOTCONN;
	port->listen_at = NEVER;
	return port;
}

static void stop_listening(struct lldp_port *port)
{
	drop_fd(&port->fd);
	port->fd = -ENOTCONN;
	port->listen_at = NEVER;
}

void lldp_port_free(struct lldp_port *port)
{
	stop_listening(port);
	free(port->expected);
	free(port);
}

void lldp_port_set_link(struct lldp_port *port, const struct link *link)
{
	int index = link ? link->index : 0;

	/* lldpd forgets the neighbours of a link that is renamed, which says nothing about them. */
	for (size_t i = 0; !text_equal(port->link, link ? link->name : "") && i < port->table.count; i++)
		port->table.entries[i].reporter = 0;
	if (index != port->index || (port->fd >= 0 && !lldp_socket_hears(port->fd, index)))
		stop_listening(port);
	port->index = index;
	text_copy(port->link, sizeof(port->link), link ? link->name : "");
}

/* Whether the carrier has been away since the table was filled. now gets the present plugging. */
static bool may_have_moved(const struct lldp_port *port, char now[sizeof(port->plugging)])
{
	const char *boot = NULL;
	struct error ignored; /* It is asked again with the next frame. */
	uint32_t changes = 0;

	if (record_boot_id(&boot, &ignored) < 0 ||
	    cable_changes(port->route, port->index, &changes, &ignored) < 0)
		return false;
	snprintf(now, sizeof(port->plugging), "%s/%d/%u", boot, port->index, changes);
	return !text_equal(now, port->plugging);
}

/* The host's own agent, a NIC's firmware or a VF, whose frame the NIC has turned round. */
static bool is_near(struct lldp_port *port, const struct lldp_neighbour *neighbour, struct lldp_batch *batch)
{
	struct error err;

	if (!batch->has_macs && cable_near_macs(port->route, port->index, &batch->near_macs, &err) < 0)
		log_debug("cannot list the MACs around %s: %s", port->link, err.text);
	batch->has_macs = true;
	return string_set_has(&batch->near_macs, neighbour->sender) ||
	       string_set_has(&batch->near_macs, neighbour->chassis_id) ||
	       string_set_has(&batch->near_macs, neighbour->port_id);
}

/* What was known before the carrier went stays until something is heard after it, so a flap changes nothing.
 */
static void hear(struct lldp_port *port, const struct lldp_neighbour *neighbour, struct lldp_batch *batch)
{
	char plugging[sizeof(port->plugging)];

	if (!lldp_table_knows(&port->table, neighbour) && is_near(port, neighbour, batch))
		return;
	if (neighbour->ttl && !batch->has_plugging && may_have_moved(port, plugging)) {
		text_copy(port->plugging, sizeof(port->plugging), plugging);
		port->table.count = 0;
	}
	batch->has_plugging |= neighbour->ttl > 0;
	lldp_table_hear(&port->table, neighbour, &batch->how);
}

void lldp_port_receive(struct lldp_port *port, msec_t now)
{
	AUTO(batch_clear)
	struct lldp_batch batch = { .how = { now, port->expected, .doubted = port->shared } };
	struct lldp_neighbour neighbour;
	struct error err = { "" };

	for (int i = 0; i < FRAMES_AT_ONCE; i++) {
		int rc = lldp_socket_receive(port->fd, &neighbour, &err);

		if (rc == 0)
			hear(port, &neighbour, &batch);
		else if (rc != -EBADMSG)
			break;
		else if (i == 0)
			log_debug("ignoring a frame on %s: %s", port->link, err.text);
	}
	/* The switch's frames may be among those that a flood has crowded out. */
	if (lldp_socket_overflowed(port->fd))
		lldp_table_renew(&port->table, now);
	port->listen_at = now + REST_MS;
}

void lldp_port_take_answer(struct lldp_port *port, const struct lldpd_answer *answer, msec_t now)
{
	AUTO(batch_clear)
	struct lldp_batch batch = { .how = { now, port->expected, port->shared, answer->run } };
	char plugging[sizeof(port->plugging)];
	bool moved = answer->run && port->index && may_have_moved(port, plugging);

	port->lldpd_answers = answer->run != 0;
	/* lldpd takes a second to notice the carrier, so the first answer after a change is about the past.
	 */
	if (moved && port->table.count && !text_equal(plugging, port->plugging_at_answer)) {
		text_copy(port->plugging_at_answer, sizeof(port->plugging_at_answer), plugging);
		return;
	}
	port->lldpd_knows = false;
	for (size_t i = 0; port->index && i < answer->count; i++) {
		const struct lldpd_sighting *sighting = &answer->sightings[i];

		if (text_equal(sighting->link, port->link)) {
			hear(port, &sighting->neighbour, &batch);
			port->lldpd_knows |= lldp_table_knows(&port->table, &sighting->neighbour);
		}
	}
	/* lldpd also forgets a link's neighbours with its carrier. */
	if (answer->run && port->index && !moved)
		lldp_table_end_report(&port->table, &batch.how);
}

static void listen_again(struct lldp_port *port, msec_t now)
{
	struct epoll_event event = { EPOLLIN | EPOLLONESHOT, { .ptr = port } };
	int operation = port->fd < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;

	if (port->fd < 0)
		port->fd = lldp_socket_open(port->index);
	if (port->fd >= 0 && epoll_ctl(port->epoll, operation, port->fd, &event) < 0) {
		drop_fd(&port->fd);
		port->fd = -errno;
	}
	port->listen_at = port->fd >= 0 || port->fd == -EPERM ? NEVER : now + REOPEN_MS;
}

/* Silence means nothing on a link that cannot be heard, for as long as its cable is not known to have moved.
 */
static bool is_deaf(const struct lldp_port *port)
{
	char plugging[sizeof(port->plugging)];

	if (!port->index)
		return port->in_pod;
	return port->fd < 0 && !port->lldpd_answers && !may_have_moved(port, plugging);
}

msec_t lldp_port_tend(struct lldp_port *port, msec_t now)
{
	/* A pod can make lldpd forget the switch, whose own frames then keep it known. */
	if (!port->index || (port->lldpd_knows && !port->shared))
		stop_listening(port);
	else if (port->fd == -ENOTCONN || now >= port->listen_at)
		listen_again(port, now);
	if (now >= lldp_table_next_expiry(&port->table) && is_deaf(port))
		lldp_table_renew(&port->table, now);
	lldp_table_expire(&port->table, now);
	return MIN(port->listen_at, lldp_table_next_expiry(&port->table));
}

const struct lldp_neighbour *lldp_port_switch(const struct lldp_port *port)
{
	return lldp_table_switch(&port->table, port->expected);
}

static const struct {
	const char *key;
	size_t offset;
} noted[] = {
	{ "chassisId", offsetof(struct lldp_neighbour, chassis_id) },
	{ "portId", offsetof(struct lldp_neighbour, port_id) },
	{ "switch", offsetof(struct lldp_neighbour, name) },
	{ "switchPort", offsetof(struct lldp_neighbour, port) },
};

json_t *lldp_port_note(const struct lldp_port *port)
{
	const struct lldp_neighbour *neighbour = lldp_port_switch(port);
	json_t *note = neighbour ? json_pack("{ss}", "plugging", port->plugging) : NULL;

	for (size_t i = 0; note && i < ARRAY_SIZE(noted); i++)
		json_set_text(note, noted[i].key, (const char *)neighbour + noted[i].offset);
	return note;
}

void lldp_port_recall(struct lldp_port *port, const json_t *note, msec_t now)
{
	struct lldp_neighbour neighbour = { .ttl = RECALLED_TTL };

	for (size_t i = 0; i < ARRAY_SIZE(noted); i++) {
		const char *text = json_text_at(note, noted[i].key) ?: "";

		lldp_text_set((char *)&neighbour + noted[i].offset, text, strlen(text));
	}
	if (!lldp_neighbour_complete(&neighbour, false))
		return;
	text_copy(port->plugging, sizeof(port->plugging), json_text_at(note, "plugging") ?: "");
	text_sanitize(port->plugging);
	lldp_table_hear(&port->table, &neighbour, &(struct lldp_hearing){ .now = now });
}
