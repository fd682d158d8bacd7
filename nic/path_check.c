#include "nic/path_check.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "netlink/ip.h"
#include "nic/echo_socket.h"
#include "nic/host_route.h"
#include "nic/neighbor_socket.h"

/* A round asks every open question once, and listens for a time that doubles between these two. */
#define FIRST_PAUSE 4
#define LONGEST_PAUSE 100

#define QUIET_ROUNDS 3           /* with no claim to an address, for that to count as free */
#define FORWARDING_PATIENCE 2000 /* for a sign that a fresh link's questions get anywhere */
#define GATEWAY_PATIENCE 3000
#define PACKETS_PER_LOOK 256

struct path_gateway {
	struct ip address, source;
	bool is_there; /* It has answered as a neighbour. */
	struct echo_socket echo;
	int send_error;

	/* Sizes: the largest that was answered or 0, the smallest that seems lost, and the last between. */
	int passed, lost, tried;
};

struct path {
	void *owner;
	struct link link;
	bool is_fresh;
	struct link wire; /* the link on which its neighbours are asked */
	int *socket;      /* the check's, for that link's namespace */
	struct ip *addresses;
	size_t address_count;
	struct path_gateway *gateways;
	size_t gateway_count;
	bool has_asked; /* for all its addresses */
	int send_error;
};

struct path_check {
	const struct netns *host, *pod;
	int host_socket, pod_socket;
	struct path *paths;
	size_t count;
	void *culprit;
	const struct ip *taken;
};

#define FOR_EACH_PATH(path, check)                                                                           \
	for (struct path * (path) = (check)->paths; (path) < (check)->paths + (check)->count; (path)++)
#define FOR_EACH_GATEWAY(gateway, path)                                                                      \
	for (struct path_gateway * (gateway) = (path)->gateways;                                             \
	     (gateway) < (path)->gateways + (path)->gateway_count; (gateway)++)

struct path_check *path_check_new(const struct netns *host, const struct netns *pod)
{
	struct path_check *check = xcalloc(1, sizeof(*check));

	*check = (struct path_check){ host, pod, .host_socket = -1, .pod_socket = -1 };
	return check;
}

void path_check_free(struct path_check *check)
{
	if (!check)
		return;
	FOR_EACH_PATH(path, check) {
		FOR_EACH_GATEWAY(gateway, path)
			drop_fd(&gateway->echo.fd);
		free(path->gateways);
		free(path->addresses);
	}
	drop_fd(&check->host_socket);
	drop_fd(&check->pod_socket);
	free(check->paths);
	free(check);
}

static const struct ip *find_address(const struct path *path, const struct ip *address)
{
	for (size_t i = 0; i < path->address_count; i++)
		if (ip_compare(&path->addresses[i], address) == 0)
			return &path->addresses[i];
	return NULL;
}

static struct path_gateway *find_gateway(const struct path *path, const struct ip *address)
{
	FOR_EACH_GATEWAY(gateway, path)
		if (ip_compare(&gateway->address, address) == 0)
			return gateway;
	return NULL;
}

/* The link's address in the gateway's subnet, or else its first of that family; or NULL. */
static const struct ip *source_for(const struct path *path, const struct ip *gateway)
{
	const struct ip *first = NULL;

	for (const struct ip *own = path->addresses; own < path->addresses + path->address_count; own++) {
		if (ip_contains(own, gateway))
			return own;
		if (!first && own->family == gateway->family)
			first = own;
	}
	return first;
}

/* hop is a route, or one of a route's hops. */
static void add_gateway(struct path *path, const json_t *hop)
{
	struct ip address;
	const struct ip *source = host_route_gateway(hop, &address) ? source_for(path, &address) : NULL;

	if (source && !find_address(path, &address) && !find_gateway(path, &address))
		*APPEND(path->gateways, path->gateway_count) =
			(struct path_gateway){ address, *source, .echo.fd = -1 };
}

static int refuse_taken(struct path_check *check, const struct path *path, const struct ip *address,
			const char *holder, struct error *err)
{
	check->culprit = path->owner;
	check->taken = address;
	return error_set(
		err, -EADDRINUSE,
		"the address %s of %s is in use by another host, %s; take it from that host, or keep "
		"it from being given out",
		ip_text(address).text, path->link.name, holder);
}

/* A link does not hear what its children ask, so it cannot speak for itself. */
static int check_parent(struct path_check *check, const struct path *path, const struct link *parent,
			struct error *err)
{
	json_auto_t *addresses = NULL;
	const json_t *entry;
	struct ip address;
	size_t i;
	int rc = ip_list(check->host->route, IP_HOST_ADDRESSES, parent->index, &addresses, err);

	json_array_foreach(addresses, i, entry) {
		if (ip_own_address(entry, &address) && find_address(path, &address)) {
			AUTO_FREE char *holder = xasprintf("%s, which is this node", parent->mac);

			return refuse_taken(check, path, find_address(path, &address), holder, err);
		}
	}
	return rc;
}

static int open_wire(struct path_check *check, struct path *path, bool is_child, struct error *err)
{
	struct link parent = { 0 };
	int rc = 0;

	if (is_child && path->link.outside_lower) {
		rc = link_get(check->host->route, path->link.outside_lower, &parent, err);
		rc = rc ?: check_parent(check, path, &parent, err);
	}
	if (rc < 0)
		return rc;

	/* An answer is for the asker's MAC and no IP address, so an ipvlan's goes to its parent. */
	bool on_host = parent.index && text_equal(path->link.kind, "ipvlan");
	path->wire = on_host ? parent : path->link;
	path->socket = on_host ? &check->host_socket : &check->pod_socket;
	if (*path->socket < 0)
		*path->socket = neighbor_socket_open(on_host ? check->host : check->pod, err);
	return MIN(*path->socket, 0);
}

int path_check_add(struct path_check *check, const struct path_start *start, struct error *err)
{
	const json_t *entry, *hop;
	struct ip address;
	size_t i, k;

	if (json_array_size(start->addresses) == 0)
		return 0;

	struct path *path = APPEND(check->paths, check->count);
	*path = (struct path){ start->owner, *start->link, .is_fresh = start->is_fresh };
	json_array_foreach(start->addresses, i, entry)
		if (ip_parse(json_string_value(entry) ?: "", &address) == 0)
			*APPEND(path->addresses, path->address_count) = address;
	json_array_foreach(start->routes, i, entry) {
		if (json_at(entry, "index")) /* It is a copy of another link's. */
			continue;
		add_gateway(path, entry);
		json_array_foreach(json_at(entry, "hops"), k, hop)
			add_gateway(path, hop);
	}
	return open_wire(check, path, start->is_child, err);
}

/* Once the addresses are there, another link of the pod on the same network may answer for them. */
static int is_the_pods(const struct path_check *check, const char *mac, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = link_list(check->pod->route, &links, &count, err);

	for (size_t i = 0; i < count; i++)
		if (*mac && text_equal(links[i].mac, mac))
			return 1;
	return rc;
}

static int take_claim(struct path_check *check, struct path *path, const struct neighbor_claim *claim,
		      struct error *err)
{
	struct path_gateway *gateway = find_gateway(path, &claim->address);
	const struct ip *own = find_address(path, &claim->address);

	if (gateway)
		gateway->is_there = true;
	if (!own)
		return 0;

	const struct address_text holder = hwaddr_text(claim->holder.bytes, claim->holder.size);
	int rc = is_the_pods(check, holder.text, err);
	if (rc != 0)
		return MIN(rc, 0);
	return refuse_taken(check, path, own, *holder.text ? holder.text : "which gave no address", err);
}

static int hear_neighbors(struct path_check *check, const int *socket, struct error *err)
{
	struct neighbor_claim claim;
	int rc = 0, index;

	for (int i = 0; *socket >= 0 && i < PACKETS_PER_LOOK; i++) {
		if ((index = neighbor_socket_hear(*socket, &claim)) < 0)
			break;
		FOR_EACH_PATH(path, check)
			if (rc == 0 && path->socket == socket && path->wire.index == index)
				rc = take_claim(check, path, &claim, err);
	}
	return rc;
}

static int full_size(const struct path *path)
{
	return MIN(path->link.mtu, UINT16_MAX);
}

static void hear_echoes(struct path_gateway *gateway)
{
	for (int i = 0, size; gateway->echo.fd >= 0 && i < PACKETS_PER_LOOK; i++) {
		if ((size = echo_socket_hear(&gateway->echo)) < 0)
			break;
		gateway->passed = MAX(gateway->passed, size);
	}
}

/* The first gateway that is being pinged and has not answered in full, or NULL. */
static const struct path_gateway *find_lagging(const struct path_check *check, const struct path **ret_path)
{
	FOR_EACH_PATH(path, check) {
		*ret_path = path;
		FOR_EACH_GATEWAY(gateway, path)
			if (gateway->echo.fd >= 0 && gateway->passed < full_size(path))
				return gateway;
	}
	return NULL;
}

/* Ends early at a claim to an address, and when the last echo that was awaited has come. */
static int listen_until(struct path_check *check, msec_t deadline, struct error *err)
{
	AUTO_FREE struct pollfd *polls = NULL;
	const struct path *ignored;
	bool pinging = find_lagging(check, &ignored);
	size_t count = 0;
	int rc;

	*APPEND(polls, count) = (struct pollfd){ check->pod_socket, .events = POLLIN };
	*APPEND(polls, count) = (struct pollfd){ check->host_socket, .events = POLLIN };
	FOR_EACH_PATH(path, check)
		FOR_EACH_GATEWAY(gateway, path)
			*APPEND(polls, count) = (struct pollfd){ gateway->echo.fd, .events = POLLIN };
	do {
		poll(polls, count, clock_until(deadline));
		FOR_EACH_PATH(path, check)
			FOR_EACH_GATEWAY(gateway, path)
				hear_echoes(gateway);
		rc = hear_neighbors(check, &check->pod_socket, err);
		rc = rc ?: hear_neighbors(check, &check->host_socket, err);
	} while (rc == 0 && clock_until(deadline) > 0 && (!pinging || find_lagging(check, &ignored)));
	return rc;
}

static void ask_neighbors(struct path *path)
{
	int rc = 0;

	for (const struct ip *own = path->addresses; own < path->addresses + path->address_count; own++)
		rc = last_failure(rc, neighbor_socket_ask(*path->socket, &path->wire, own, own));
	path->has_asked |= rc == 0;
	path->send_error = rc;
	/* The kernel asks only once a second, and misses the answer in a new IPv6 address's first moments. It
	 * takes the answer to this question just as well. */
	FOR_EACH_GATEWAY(gateway, path) {
		bool is_pinged = gateway->echo.fd >= 0;

		if (is_pinged ? !gateway->passed : !gateway->is_there)
			neighbor_socket_ask(*path->socket, &path->wire, &gateway->address,
					    is_pinged ? &gateway->source : NULL);
	}
}

/* Silence about an address means little until something else has been answered. */
static bool may_be_unheard(const struct path *path)
{
	bool is_heard = !path->is_fresh || !path->gateway_count;

	FOR_EACH_GATEWAY(gateway, path)
		is_heard |= gateway->is_there;
	return !is_heard || !path->has_asked;
}

int path_check_addresses(struct path_check *check, struct error *err)
{
	msec_t deadline = clock_now() + FORWARDING_PATIENCE, pause = FIRST_PAUSE;
	int rc = 0;

	for (int quiet = 0; rc == 0 && check->count && quiet < QUIET_ROUNDS;) {
		bool doubtful = false;

		FOR_EACH_PATH(path, check)
			ask_neighbors(path);
		rc = listen_until(check, clock_now() + pause, err);
		FOR_EACH_PATH(path, check)
			doubtful |= may_be_unheard(path) && clock_until(deadline) > 0;
		quiet += !doubtful;
		pause = doubtful ? MIN(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
	}
	FOR_EACH_PATH(path, check) {
		if (rc == 0 && !path->has_asked) {
			check->culprit = path->owner;
			rc = error_sys(err, path->send_error, "ask who has the addresses of %s",
				       path->link.name);
		}
	}
	return rc;
}

bool path_check_has_gateways(const struct path_check *check)
{
	FOR_EACH_PATH(path, check)
		if (path->gateway_count)
			return true;
	return false;
}

/* Beside each packet of the full size goes a smaller one, which looks by halves for the largest that passes.
 * When that search ends it starts again from there, in case a size was lost by chance. */
static void ping(struct path_gateway *gateway, int full)
{
	if (gateway->passed >= full)
		return;
	if (gateway->passed && gateway->tried > gateway->passed)
		gateway->lost = gateway->tried;
	if (gateway->lost <= gateway->passed + 1)
		gateway->lost = full;
	gateway->tried = gateway->passed ? (gateway->passed + gateway->lost) / 2 : ECHO_SIZE_MIN;
	gateway->send_error = echo_socket_send(&gateway->echo, gateway->tried);
	echo_socket_send(&gateway->echo, full);
}

static int refuse_gateway(const struct path *path, const struct path_gateway *gateway, struct error *err)
{
	const struct address_text address = ip_text(&gateway->address);
	const char *name = path->link.name;
	int cause = gateway->send_error;

	if (gateway->passed)
		return error_set(
			err, -EMSGSIZE,
			"the path from %s to its gateway %s does not carry the link's MTU of %d: the "
			"largest packet that passed had %d bytes; raise the MTU of the switch's ports "
			"and the gateway, or lower interface.mtu",
			name, address.text, path->link.mtu, gateway->passed);
	if (cause < 0 && cause != -EAGAIN && cause != -ENOBUFS) /* Those are the signs of a full queue. */
		return error_sys(err, cause, "the gateway %s of %s cannot be pinged", address.text, name);
	if (gateway->is_there)
		return error_set(err, -ETIMEDOUT,
				 "the gateway %s of %s is on the link, but answered no ping in %d s; check "
				 "that nothing filters ICMP echo",
				 address.text, name, GATEWAY_PATIENCE / 1000);
	return error_set(err, -EHOSTUNREACH,
			 "the gateway %s of %s did not answer in %d s; check the gateway, and the cable and "
			 "VLAN of the switch's port",
			 address.text, name, GATEWAY_PATIENCE / 1000);
}

int path_check_gateways(struct path_check *check, struct error *err)
{
	msec_t deadline = clock_now() + GATEWAY_PATIENCE;
	const struct path_gateway *lagging;
	const struct path *its_path;
	int rc = 0;

	FOR_EACH_PATH(path, check) {
		FOR_EACH_GATEWAY(gateway, path)
			rc = rc
				     ?: echo_socket_open(check->pod, path->link.index, &gateway->source,
							 &gateway->address, &gateway->echo, err);
		if (rc < 0) {
			check->culprit = path->owner;
			return rc;
		}
	}
	for (msec_t pause = FIRST_PAUSE; rc == 0 && (lagging = find_lagging(check, &its_path));
	     pause = MIN(2 * pause, LONGEST_PAUSE)) {
		if (clock_until(deadline) == 0) {
			check->culprit = its_path->owner;
			return refuse_gateway(its_path, lagging, err);
		}
		FOR_EACH_PATH(path, check) {
			ask_neighbors(path); /* Another pod may have taken an address at the same moment. */
			FOR_EACH_GATEWAY(gateway, path)
				ping(gateway, full_size(path));
		}
		rc = listen_until(check, clock_now() + pause, err);
	}
	return rc;
}

void *path_check_culprit(const struct path_check *check)
{
	return check->culprit;
}

const struct ip *path_check_taken_address(const struct path_check *check)
{
	return check->taken;
}
