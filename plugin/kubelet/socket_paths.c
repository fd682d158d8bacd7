#include "plugin/kubelet/socket_paths.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "plugin/kubelet/unix_socket.h"

#define SHORT_TAG 8

static char *digest_of(const char *text)
{
	uint64_t hash = text_hash(text);

	return xasprintf("%0*" PRIx32, SHORT_TAG, (uint32_t)(hash ^ hash >> 32));
}

/* What stands for the tag in a name. A short tag stays as it is, so either form of it leads to the same
 * registration socket. */
static char *suffix_of(const char *tag, bool brief)
{
	AUTO_FREE char *digest = tag && brief && strlen(tag) > SHORT_TAG ? digest_of(tag) : NULL;

	return tag ? xasprintf("-%s", digest ?: tag) : xstrdup("");
}

static char *path_in(const char *kubelet_dir, const char *folder, const char *stem, const char *suffix,
		     const char *ending)
{
	int length = (int)strlen(kubelet_dir);

	while (length > 0 && kubelet_dir[length - 1] == '/')
		length--;
	return xasprintf("%.*s/%s/%s%s%s.sock", length, kubelet_dir, folder, stem, suffix, ending);
}

static char *with_tag(const char *kubelet_dir, const char *folder, const char *stem, const char *tag,
		      const char *ending)
{
	AUTO_FREE char *whole = suffix_of(tag, false), *brief = suffix_of(tag, true);
	AUTO_FREE char *path = path_in(kubelet_dir, folder, stem, whole, ending);

	return strlen(path) <= UNIX_SOCKET_PATH_MAX ? TAKE(path)
						    : path_in(kubelet_dir, folder, stem, brief, ending);
}

char *socket_service_path(const char *kubelet_dir, const char *driver, const char *tag)
{
	AUTO_FREE char *folder = xasprintf("plugins/%s", driver);

	return with_tag(kubelet_dir, folder, "dra", tag, "");
}

/* The kubelet learns the driver's name by asking, so as a last resort the file can do without it. */
char *socket_registration_path(const char *kubelet_dir, const char *driver, const char *tag)
{
	AUTO_FREE char *path = with_tag(kubelet_dir, "plugins_registry", driver, tag, "-reg");

	if (strlen(path) <= UNIX_SOCKET_PATH_MAX)
		return TAKE(path);

	AUTO_FREE char *digest = digest_of(basename(path));

	return path_in(kubelet_dir, "plugins_registry", digest, "", "");
}

char *socket_registration_of(const char *kubelet_dir, const char *driver, const char *service_name)
{
	if (text_equal(service_name, "dra.sock"))
		return socket_registration_path(kubelet_dir, driver, NULL);
	if (!text_starts_with(service_name, "dra-") || !text_ends_with(service_name, ".sock"))
		return NULL;

	AUTO_FREE char *tag = xstrdup(service_name + strlen("dra-"));

	*strrchr(tag, '.') = '\0';
	return socket_registration_path(kubelet_dir, driver, tag);
}
