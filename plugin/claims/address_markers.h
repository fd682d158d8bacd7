/* Which addresses a record has, and a marker for each reservation that is known to be this state folder's: a
 * symbolic link in STATE_ADDRESSES, named by the address, to the claim's UID.
 *
 * A marker outlives its record until the address has been given back. A claim with markers also has a holder
 * link, to "<namespace>/<name>", in its run folder, which every release removes. So a marker with neither
 * record nor holder link proves that the claim was released here, where a missing record alone may mean that
 * it is lost, or that the folder is new, or another daemon's. Neither is synced: without a marker, an address
 * only waits until its claim has left the node. */
#pragma once

#include "plugin/config/node_config.h"
#include "plugin/model/allocation.h"
#include "state/record.h"

/* The settings of a link that may have addresses, a pool and routes: 0 is interface, and its VLANs follow.
 * NULL past the last. The second gives that place in a NicConfig, for errors. */
json_t *addressed_link(const struct record_device *device, size_t index);
struct address_text addressed_link_field(size_t index);

struct record_address {
	struct ip ip;
	const struct record_device *device;
	size_t link;      /* for addressed_link() */
	const char *pool; /* with ADDRESS_FROM_POOL */
	enum { ADDRESS_FROM_POOL, ADDRESS_WRITTEN, ADDRESS_INHERITED, ADDRESS_OWED_TO_HOST } origin;
};

/* All that the record's links get in the pod, or get again when they return to the host. Returns their
 * number; the caller frees *ret. */
size_t record_addresses(const struct record *record, struct record_address **ret);
bool record_has_address(const struct record *record, const struct ip *ip);

/* The first pool that has the address, or else the first that has it in its range and excludes it; or NULL.
 */
const struct address_pool *address_pool_around(const struct node_config *config, const struct ip *ip);

/* The name of the pool that it came from or lies in; NULL if it needs no reservation. config may be NULL. */
const char *address_reserved_in(const struct record_address *address, const struct node_config *config);

/* The UID in the address's marker, which the caller frees; or NULL. */
char *address_marker_read(const char *state_dir, const struct ip *ip);

/* Whether the marker names another claim than uid, whose record has the address, cannot be read, or is
 * lost. */
bool address_is_held_here(const char *state_dir, const struct ip *ip, const char *uid);

/* Returns whether it made one, which of several callers only one does. */
bool address_marker_create(const char *state_dir, const struct ip *ip, const char *uid);

/* Leaves the marker of a claim that holds the address. Returns whether it made a new one. */
bool address_marker_write(const char *state_dir, const struct ip *ip, const char *uid);

/* Marks each of the record's addresses that needs a reservation. Returns how many do. *ret_new may be NULL.
 */
size_t address_markers_write(const struct record *record, const struct node_config *config, bool *ret_new);

/* Removes the marker if it names that claim. */
void address_marker_remove(const char *state_dir, const struct ip *ip, const char *uid);

/* Returns 1 if any marker names that claim, 0 if none does, or a negative errno. */
int address_markers_exist(const char *state_dir, const char *uid, struct error *err);

/* The caller holds the claim's lock. */
void address_holder_write(const char *state_dir, const struct claim_ref *claim);

/* Also true if that cannot be told. */
bool address_holder_exists(const char *state_dir, const char *uid);

/* Returns the text that ret's names point into, which the caller frees; or NULL. */
char *address_holder_read(const char *state_dir, const char *uid, struct claim_ref *ret);
