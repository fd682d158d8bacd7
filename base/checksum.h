/* The checksum of IP and the protocols above it (RFC 1071). */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* In network order, to be stored as it is. */
uint16_t internet_checksum(const void *data, size_t size);
