#include "sysfs/guids.h"

#include "base/text.h"
#include "sysfs/reader.h"

/* What mlx5 derives for each RoCE VF whose MAC has been cleared, so that librdmacm cannot tell them apart. */
#define GUID_OF_ZERO_MAC "00:00:00:ff:fe:00:00:00"

/* A GID is written like an IPv6 address, and a GUID like its lower half. */
static struct address_text lower_half(const char *text)
{
	struct ip gid;

	return text && ip_parse(text, &gid) == 0 && ip_size(&gid) == 16 ? hwaddr_text(gid.bytes + 8, 8)
									: (struct address_text){ 0 };
}

int sysfs_guids_read(const char *root, const char *id, struct sysfs_guids *ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/%s/infiniband", root, id);
	AUTO(drop_names) char **names = reader_list(folder, ".", "");
	struct sysfs_guids guids = { 0 };

	if (*names) {
		AUTO_DIR rdma = reader_open(folder, "%s", *names);
		AUTO_FREE char *node = reader_text(rdma, "node_guid");
		AUTO_FREE char *padded = node ? xasprintf("::%s", node) : NULL;
		AUTO_FREE char *layer = reader_text(rdma, "ports/1/link_layer");
		AUTO_FREE char *gid =
			text_equal(layer, "InfiniBand") ? reader_text(rdma, "ports/1/gids/0") : NULL;

		/* A folder that is open survives a rename, but this one may have come too late for it. */
		if (rdma.fd >= 0)
			text_copy(guids.rdma, sizeof(guids.rdma), *names);
		guids.node = lower_half(padded);
		guids.port = lower_half(gid);
	}
	if (reader.rc == 0)
		*ret = guids;
	return reader.rc;
}

bool guid_is_unset(const char *guid)
{
	return text_equal(guid, GUID_ZERO) || text_equal(guid, GUID_CLEARED) ||
	       text_equal(guid, GUID_OF_ZERO_MAC);
}
