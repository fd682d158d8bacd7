/* IPAddress objects as the cluster-wide record of which node has which piece of a perNode pool.
 *
 * The name is a hash of the piece inside 100:0:0:1::/64, which no link has, so it is never a pod's address
 * and the server refuses a second object for one piece. Names cannot keep apart pieces of different lengths.
 * So an object is first only asked for, and confirmed once a later list shows nothing in its way: of two
 * rivals, at least one sees the other.
 *
 * The Node owns the object, and so does a Namespace that never goes. Deleting the Node therefore only takes
 * its reference off, which is what lets another node delete the object under the admission policy. */
#pragma once

#include "base/address.h"
#include "plugin/apiserver/watch.h"

/* For one call after another. The strings are borrowed. */
struct piece_client {
	struct api *api;
	const char *driver, *node;
	msec_t deadline;
	json_t *owners; /* once api_piece_find_owners() has set them */
};

void piece_client_clear(struct piece_client *client);
int api_piece_find_owners(struct piece_client *client, const char *node_uid, struct error *err);

/* A node's piece, or one address that it has reserved. */
struct holding {
	struct ip ip;
	char *node;       /* for an address, in the form of a label */
	json_t *object;   /* NULL for an address, as is all below */
	const char *pool; /* borrowed from the object */
	const char *created;
	bool confirmed;
};

struct holdings {
	struct holding *items;
	size_t count;
};

void holdings_clear(struct holdings *holdings);

/* Replaces *ret with what this node holds, or with what all the others do. */
int api_holdings_list(const struct piece_client *client, bool own, struct holdings *ret, struct error *err);

struct piece_terms {
	const char *pool;
	struct ip piece;
	const struct ip *gateway; /* or NULL */
};

/* These two need the owners. The caller releases *ret. -EEXIST: another object has that piece. */
int api_piece_ask(const struct piece_client *client, const struct piece_terms *terms, json_t **ret,
		  struct error *err);
/* Writes nothing if the object is confirmed and up to date. -ESTALE: it has changed or gone since. */
int api_piece_confirm(const struct piece_client *client, const struct piece_terms *terms,
		      const json_t *object, struct error *err);

/* Succeeds if the object is gone. -ESTALE: it has changed since it was read, and stays. */
int api_piece_release(const struct piece_client *client, const json_t *object, struct error *err);

/* Releases all of this node's pieces, and returns their number. */
int api_pieces_release_all(const struct piece_client *client, struct error *err);

/* One GET. Returns 1 if this node has the piece, confirmed, and 0 if not. */
int api_piece_is_held(const struct piece_client *client, const struct ip *piece, struct error *err);

/* Adds this node's pieces and addresses to a watcher. The two functions below read what it reports. */
int api_holdings_watch(const struct piece_client *client, struct watcher *watcher,
		       void (*on_event)(void *context, const json_t *object, bool deleted), void *context,
		       struct error *err);
bool object_is_piece(const json_t *object);
bool piece_lacks_an_owner(const json_t *object);
