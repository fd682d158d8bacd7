/* IPAddress objects (networking.k8s.io/v1) as cluster-wide reservations. The server refuses a second object
 * of one name, and the name is the address.
 *
 * Each carries labels for the driver, the node, the claim's UID and the pool, and has the claim as its
 * parent. A claim cannot own it, since the garbage collector lets nothing in a namespace own what is in none.
 * So it has two owners: the claim's Namespace, which outlasts the claim, and the Node. When the Node is
 * deleted, the collector only takes that reference off. This tells other nodes, and the admission policy,
 * that nobody may be left to give the address back, and any node may then do so once the claim has gone.
 *
 * Each call returns -EOPNOTSUPP, in words, on a cluster without that API. Any thread may make them. */
#pragma once

#include "base/address.h"
#include "plugin/apiserver/watch.h"
#include "plugin/model/allocation.h"

struct ip_client;

/* The arguments must outlive it. It sends nothing. */
struct ip_client *ip_client_new(struct api *api, const char *driver, const char *node);
void ip_client_free(struct ip_client *client);

enum ip_keeper {
	IP_OF_OTHER_MANAGER, /* such as a Service's address. Only ip is then known. */
	IP_OF_THIS_NODE,
	IP_OF_OTHER_NODE,
	IP_OF_DELETED_NODE,
};

struct ip_reservation {
	struct ip ip;
	enum ip_keeper keeper;
	bool has_both_owners, names_pool;
	char uid[64], version[32]; /* the object's */
	char node_label[64];
	char claim_namespace[64], claim_name[254], claim_uid[129];
};

static inline struct claim_ref ip_reservation_claim(const struct ip_reservation *reservation)
{
	return (struct claim_ref){ reservation->claim_namespace, reservation->claim_name,
				   reservation->claim_uid, NULL };
}

/* A claim that reserves addresses, one call after another. Set the first two members, and clear it after. */
struct ip_claimant {
	struct claim_ref claim;
	msec_t deadline;
	json_t *owners; /* once they have been looked up */
	bool namespace_forbidden;
	bool takes_over;             /* Set it to take what the same claim had on a node that it has left. */
	const char *pool;            /* of the next address, for its label; or NULL */
	struct ip_reservation rival; /* the last object that was in the way */
};

void ip_claimant_clear(struct ip_claimant *claimant);

enum ip_outcome { IP_CREATED, IP_FOUND };

/* Returns an ip_outcome if the address is the claim's now; -EEXIST, and says whose, if it is another's. What
 * a deleted node has left behind is given back on the way. An object that the claim has already is renewed,
 * so that no earlier api_ip_release() can take effect later. If recorded, the caller knows that there was
 * none, and the object is left as it is. */
int api_ip_reserve(struct ip_client *client, struct ip_claimant *claimant, const struct ip *ip, bool recorded,
		   struct error *err);

/* Gives one of this node's reservations the owners that exist now, and the pool's label if it has none and
 * pool is not NULL. Returns 1 if it then has both owners, and 0 if not. -EPERM: the ClusterRole is an earlier
 * release's. */
int api_ip_complete(struct ip_client *client, const struct ip_reservation *reservation, const char *pool,
		    msec_t deadline, struct error *err);

/* Succeeds if the object is gone. -EEXIST: it has changed since it was read, and stays. */
int api_ip_release(struct ip_client *client, const struct ip_reservation *reservation, msec_t deadline,
		   struct error *err);

/* Releases another node's reservation if its claim has left that node. Returns 1 if so, and 0 if not. */
int api_ip_release_lost(struct ip_client *client, const struct ip_reservation *reservation, msec_t deadline,
			struct error *err);

enum ip_scope { IP_SCOPE_THIS_NODE, IP_SCOPE_OTHER_NODES, IP_SCOPE_CLUSTER };

struct ip_observer {
	struct ip_client *client;
	void (*seen)(void *context, const struct ip_reservation *reservation, bool deleted);
	void *context;
};

int api_ip_list(struct ip_observer *observer, enum ip_scope scope, msec_t deadline, struct error *err);
int api_ip_list_of_claim(struct ip_observer *observer, const char *uid, msec_t deadline, struct error *err);

/* These add reservations to a watcher, which the observer must outlive. The second adds all of the cluster's,
 * by watcher_add_streamed(). */
int api_ip_watch(struct ip_observer *observer, enum ip_scope scope, struct watcher *watcher,
		 struct error *err);
void api_ip_stream(struct ip_observer *observer, struct watcher *watcher);
