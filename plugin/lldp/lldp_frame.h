/* Hearing LLDP's frames (IEEE 802.1AB) on a link. Nothing is ever sent. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "plugin/lldp/lldp_neighbour.h"

/* Reads a whole Ethernet frame. It refuses one that could have come from beyond the cable's other end. */
int lldp_frame_read(const uint8_t *frame, size_t size, struct lldp_neighbour *ret, struct error *err);

/* Returns a socket that gets the link's incoming frames, or a negative errno: -EPERM without CAP_NET_RAW. */
int lldp_socket_open(int index);

/* A socket stops hearing for good when its link leaves the namespace, even if it returns with that index. */
bool lldp_socket_hears(int fd, int index);

/* Takes one frame. -EAGAIN: none is waiting. */
int lldp_socket_receive(int fd, struct lldp_neighbour *ret, struct error *err);

/* Whether frames have been dropped since the last call, because they came faster than they were taken. */
bool lldp_socket_overflowed(int fd);
