/* The labels and annotations of nicdra's IPAddress objects. */
#pragma once

/* The Service allocator repairs, and so deletes, only the objects that have its own name in this label. */
#define DRIVER_LABEL "ipaddress.kubernetes.io/managed-by"
#define NODE_LABEL "nic.dra/node"

/* Of an address. */
#define CLAIM_LABEL "nic.dra/claim-uid"
#define POOL_LABEL "nic.dra/pool"
#define RENEWAL_ANNOTATION "nic.dra/renewal"

/* Of a node's piece of a pool. */
#define ASKED_LABEL "nic.dra/piece-asked-of"
#define CONFIRMED_LABEL "nic.dra/piece-of"
#define PIECE_ANNOTATION "nic.dra/piece"
#define GATEWAY_ANNOTATION "nic.dra/gateway"
