/* A device's name, from its id alone.
 *
 * Each kind of id has a plain spelling for its usual form, chosen so that no two ids share one. Any other
 * id is told apart by its hash. Claims refer to these names, so none may ever change. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/sysfs_device.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyz0123456789"
#define HASH_DIGITS 10

static bool made_of(const char *text, const char *characters)
{
	return text[strspn(text, characters)] == '\0';
}

static char *spell(const char *id, bool *plain)
{
	const char *last = path_last(id);

	if (text_starts_with(id, SYSFS_PCI)) {
		*plain = made_of(last, ALPHANUMERIC ":.");
		return xasprintf("pci-%s", last);
	}
	if (text_starts_with(id, SYSFS_NET)) {
		*plain = made_of(last, ALPHANUMERIC "-");
		return xasprintf("net-%s", last);
	}
	if (text_starts_with(id, SYSFS_RDMA)) {
		*plain = made_of(last, ALPHANUMERIC "_");
		return xasprintf("rdma-%s", last);
	}
	if (text_starts_with(id, SYSFS_AUXILIARY) && strstr(last, ".sf.")) {
		*plain = made_of(last, ALPHANUMERIC "_.");
		return xstrdup(last);
	}

	const char *after_bus = text_starts_with(id, "bus/") ? id + strlen("bus/") : id;
	AUTO_FREE char *bus = xstrndup(after_bus, strcspn(after_bus, "/"));

	*plain = made_of(bus, ALPHANUMERIC) && made_of(last, ALPHANUMERIC "#");
	return text_starts_with(last, bus) ? xstrdup(last) : xasprintf("%s-%s", bus, last);
}

char *sysfs_device_name(const char *id)
{
	bool plain = false;
	AUTO_FREE char *name = spell(id, &plain);

	for (char *c = name; *c; c++)
		*c = isascii(*c) && isalnum(*c) ? (char)tolower(*c) : '-';
	/* "-share-" would read as a slot of another device. */
	if (plain && strlen(name) <= SYSFS_NAME_MAX && text_is_dns_label(name) && !strstr(name, "-share-"))
		return TAKE(name);

	/* The letter keeps the suffix from reading as a slot's number. */
	return xasprintf("%.*s-h%0*llx", SYSFS_NAME_MAX - HASH_DIGITS - 2, name + strspn(name, "-"),
			 HASH_DIGITS, (unsigned long long)(text_hash(id) & ((1ULL << 4 * HASH_DIGITS) - 1)));
}
