#include "nic/dhcp_client.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/ip.h"

#define FIRST_PAUSE 1000
#define LISTEN_TIME 5000 /* A server may ping an address for 3 seconds before it offers it. */
#define SHORTEST_RETRY 2000
#define LONGEST_RETRY 60000
#define RECLAIM_TIME 6000
#define REQUEST_TRIES 3
#define PACKETS_PER_STEP 64

/* A device of its own goes by its MAC, so that a server's reservations and `vf.mac: stable` hold. A child's
 * MAC is its parent's, or new each time, unless the claim gives it one. */
static char *client_id(const struct claimed_nic *nic)
{
	const char *mac = nic_mac_in_pod(nic);

	return mac ? xstrdup(mac) : xasprintf("%s/%s", nic->record->uid, nic->device->key);
}

void dhcp_client_close(struct dhcp_client *client)
{
	dhcp_socket_close(&client->socket);
}

static enum dhcp_phase phase_of(const struct dhcp_client *client, const struct dhcp_lease *lease, msec_t now)
{
	if (!dhcp_lease_is_held(lease))
		return client->offered ? PHASE_REQUESTING : PHASE_SELECTING;
	if (now >= lease->expires_at)
		return PHASE_RECLAIMING;
	if (now >= lease->rebind_at)
		return PHASE_REBINDING;
	return now >= lease->renew_at ? PHASE_RENEWING : PHASE_BOUND;
}

static void begin_exchange(struct dhcp_client *client, msec_t now)
{
	client->xid = arc4random();
	client->began = now;
}

static void enter_phase(struct dhcp_client *client, enum dhcp_phase phase, msec_t now)
{
	if (phase == client->phase)
		return;
	/* A server that offers and then refuses is not asked again at once. */
	client->send_at = client->phase == PHASE_REQUESTING && phase == PHASE_SELECTING
				  ? now + clock_backoff(&client->backoff, FIRST_PAUSE, client->longest_pause)
				  : now;
	client->give_up_at = client->tried_all ? now : now + RECLAIM_TIME;
	client->phase = phase;
	client->tries = 0;
	client->tried_all = false;
	if (phase == PHASE_REQUESTING) /* It goes on with the offer's exchange. */
		return;
	client->offered = 0;
	begin_exchange(client, now);
}

static void take_lease(struct dhcp_client *client, struct dhcp_lease *given, struct dhcp_lease *lease)
{
	if (!given->server_mac && text_equal(given->server, lease->server))
		given->server_mac = TAKE(lease->server_mac);
	given->renew_at += client->began;
	given->rebind_at += client->began;
	given->expires_at += client->began;
	dhcp_lease_copy(lease, given);
	client->phase = PHASE_BOUND;
	client->tried_all = false;
	client->offered = 0;
	client->backoff = 0;
	*client->problem.text = '\0';
}

static void take_refusal(struct dhcp_client *client, const struct dhcp_reply *reply, struct dhcp_lease *lease)
{
	error_format(&client->problem, 0, "the DHCP server %s refused %s%s%s%s", reply->lease.server,
		     dhcp_lease_is_held(lease) ? lease->address : "the address that it had offered",
		     *reply->message ? " (\"" : "", reply->message, *reply->message ? "\")" : "");
	if (dhcp_lease_is_held(lease))
		lease->lost = xstrdup(client->problem.text);
	client->offered = 0;
}

static bool is_in_vrf(const struct link *link, const struct link *all, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (all[i].vrf_table >= 0 && (all[i].index == link->master || all[i].index == link->index))
			return true;
	return false;
}

/* The link's source rule would take the other one's packets. -EADDRINUSE names that link. */
static int check_unused(const struct claimed_nic *nic, const struct link *own, const char *address,
			struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0, k;
	const json_t *entry;
	int rc = nic->settings->interface.vrf ? 0 : link_list(nic->pod->route, &links, &count, err);

	for (size_t i = 0; rc == 0 && i < count; i++) {
		json_auto_t *present = NULL;

		if (links[i].index != own->index && !is_in_vrf(&links[i], links, count))
			rc = ip_list(nic->pod->route, IP_ADDRESSES, links[i].index, &present, err);
		json_array_foreach(present, k, entry)
			if (dhcp_address(json_text_at(entry, "local") ?: json_text_at(entry, "address")) ==
			    dhcp_address(address))
				return error_set(err, -EADDRINUSE, "%s, which %s has", address,
						 links[i].name);
	}
	return rc;
}

/* An address that the pod has already is declined, so that the server chooses another. */
static void take_acknowledgement(struct dhcp_client *client, const struct claimed_nic *nic,
				 const struct link *link, struct dhcp_lease *given, struct dhcp_lease *lease)
{
	bool is_known =
		dhcp_lease_is_held(lease) && dhcp_address(lease->address) == dhcp_address(given->address);
	struct error cause;
	int rc = is_known ? 0 : check_unused(nic, link, given->address, &cause);

	if (rc == 0)
		take_lease(client, given, lease);
	else
		client->problem = cause; /* The request is repeated. */
	if (rc != -EADDRINUSE)
		return;

	AUTO_FREE char *id = client_id(nic);
	struct dhcp_query query = { DHCP_DECLINE, client->xid, .client_id = id,
				    .wanted = dhcp_address(given->address),
				    .server = dhcp_address(given->server) };

	dhcp_socket_send(&client->socket, link, &query, lease, false, &cause);
	error_prefix(&client->problem, "the DHCP server %s gave an address that is in use", given->server);
	if (dhcp_lease_is_held(lease))
		lease->lost = xstrdup(client->problem.text);
	client->offered = 0;
}

/* Returns whether it ends the phase. */
static bool take_reply(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
		       struct dhcp_reply *reply, struct dhcp_lease *lease)
{
	in_addr_t server = dhcp_address(reply->lease.server);

	if ((reply->type == DHCP_OFFER) != (client->phase == PHASE_SELECTING) ||
	    (client->phase == PHASE_REQUESTING && server != client->offerer))
		return false;
	if (reply->type == DHCP_OFFER) {
		client->offered = dhcp_address(reply->lease.address);
		client->offerer = server;
	} else if (reply->type == DHCP_ACK) {
		take_acknowledgement(client, nic, link, &reply->lease, lease);
	} else {
		take_refusal(client, reply, lease);
	}
	return true;
}

static void take_replies(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
			 struct dhcp_lease *lease)
{
	for (int i = 0; client->socket.index && i < PACKETS_PER_STEP; i++) {
		AUTO(dhcp_reply_clear) struct dhcp_reply reply = { 0 };
		struct error cause;
		int rc = dhcp_socket_receive(&client->socket, client->xid, &reply, &cause);

		if (rc == -EAGAIN || (rc == 0 && take_reply(client, nic, link, &reply, lease)))
			return;
		if (rc == -EBADMSG)
			error_format(&client->problem, 0, "the answer of the DHCP server%s%s %s",
				     reply.lease.server ? " " : "", reply.lease.server ?: "", cause.text);
	}
}

/* A server that has forgotten a lease ignores a plea to extend it, but most give a free address to a client
 * that names them. The pod would answer the ping that goes before an offer, and so drive itself off it. Every
 * other try names no server, in case that one has been replaced. */
static struct dhcp_query query_of(const struct dhcp_client *client, const struct dhcp_lease *lease)
{
	struct dhcp_query query = { DHCP_REQUEST, client->xid, .wanted = dhcp_address(lease->address) };

	if (client->phase == PHASE_SELECTING) {
		query.type = DHCP_DISCOVER;
	} else if (client->phase == PHASE_REQUESTING) {
		query.wanted = client->offered;
		query.server = client->offerer;
	} else if (client->phase == PHASE_RECLAIMING && !client->socket.deaf) {
		query.server = client->tries % 2 ? 0 : dhcp_address(lease->server);
	} else {
		query.own = query.wanted;
		query.wanted = 0;
	}
	return query;
}

static int send_query(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
		      const struct dhcp_lease *lease, msec_t now, struct error *err)
{
	AUTO_FREE char *id = client_id(nic);

	if (client->socket.index != link->index || client->socket.deaf) {
		dhcp_socket_close(&client->socket);
		begin_exchange(client, now);

		int rc = dhcp_socket_open(nic->pod, link->index, &client->socket, err);
		if (rc < 0)
			return rc;
	}

	struct dhcp_query query = query_of(client, lease);
	query.client_id = id;
	query.seconds = (now - client->began) / 1000;
	client->listen_until = now + LISTEN_TIME;
	return dhcp_socket_send(&client->socket, link, &query, lease, client->phase == PHASE_RENEWING, err);
}

static msec_t within_reason(msec_t pause)
{
	return MIN(MAX(pause, SHORTEST_RETRY), LONGEST_RETRY);
}

static msec_t next_try(struct dhcp_client *client, const struct dhcp_lease *lease, msec_t now)
{
	switch (client->phase) {
	case PHASE_SELECTING:
		return now + clock_backoff(&client->backoff, FIRST_PAUSE, client->longest_pause);
	case PHASE_RENEWING:
		return MIN(now + within_reason((lease->rebind_at - now) / 2), lease->rebind_at);
	case PHASE_REBINDING:
		return MIN(now + within_reason((lease->expires_at - now) / 2), lease->expires_at);
	case PHASE_RECLAIMING:
		if (lease->unheard)
			return now + within_reason((lease->expires_at - lease->renew_at) / 2);
		return now + FIRST_PAUSE;
	default:
		return now + SHORTEST_RETRY;
	}
}

static void try_once(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
		     struct dhcp_lease *lease, msec_t now)
{
	struct error cause;

	if (send_query(client, nic, link, lease, now, &cause) < 0)
		client->problem = cause;
	client->tries++;
	lease->unheard = client->socket.deaf;
	client->tried_all = client->phase == PHASE_REBINDING && !lease->unheard;
	client->send_at = next_try(client, lease, now);
	if (lease->unheard) /* The server may well have said yes. */
		client->give_up_at = client->send_at + RECLAIM_TIME;
}

static void give_up_if_due(struct dhcp_client *client, struct dhcp_lease *lease, msec_t now)
{
	if (client->phase == PHASE_REQUESTING && client->tries >= REQUEST_TRIES && now >= client->send_at) {
		error_format(&client->problem, 0, "a DHCP server made an offer, and did not confirm it");
		client->offered = 0;
	}
	if (client->phase == PHASE_RECLAIMING && now >= client->give_up_at)
		lease->lost =
			xasprintf("the lease of %s ran out, and no DHCP server extended it%s%s",
				  lease->address, *client->problem.text ? ": " : "", client->problem.text);
}

msec_t dhcp_client_step(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
			struct dhcp_lease *lease)
{
	msec_t now = clock_now();

	/* Unless another process has changed the lease, so that the exchange is out of date. */
	if (client->phase != PHASE_BOUND && dhcp_lease_is_held(lease) == (client->phase >= PHASE_RENEWING))
		take_replies(client, nic, link, lease);
	enter_phase(client, phase_of(client, lease, now), now);
	give_up_if_due(client, lease, now);
	enter_phase(client, phase_of(client, lease, now), now);
	if (client->phase != PHASE_BOUND && now >= client->send_at)
		try_once(client, nic, link, lease, now);
	if (client->phase == PHASE_BOUND || now >= client->listen_until)
		dhcp_socket_close(&client->socket);
	if (client->phase == PHASE_BOUND)
		return lease->renew_at;
	return client->socket.index ? MIN(client->send_at, client->listen_until) : client->send_at;
}

/* type is DHCP_RELEASE, or DHCP_DECLINE, which may not come from the address. */
static int give_back(enum dhcp_type type, const struct claimed_nic *nic, const struct netns *pod,
		     const struct link *link, const struct dhcp_lease *lease, struct error *err)
{
	AUTO(dhcp_socket_close) struct dhcp_socket socket = { 0 };
	AUTO_FREE char *id = client_id(nic);
	struct dhcp_query query = { type, arc4random(), .client_id = id,
				    .server = dhcp_address(lease->server) };
	int rc = dhcp_socket_open(pod, link->index, &socket, err);

	*(type == DHCP_RELEASE ? &query.own : &query.wanted) = dhcp_address(lease->address);
	rc = rc ?: dhcp_socket_send(&socket, link, &query, lease, type == DHCP_RELEASE, err);
	if (rc == 0)
		dhcp_socket_flush(&socket);
	return rc;
}

int dhcp_release(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
		 const struct dhcp_lease *lease, struct error *err)
{
	return give_back(DHCP_RELEASE, nic, pod, link, lease, err);
}

int dhcp_decline(const struct claimed_nic *nic, const struct link *link, const struct dhcp_lease *lease,
		 struct error *err)
{
	return give_back(DHCP_DECLINE, nic, nic->pod, link, lease, err);
}
