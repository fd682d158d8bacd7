#include "sysfs/gid_table.h"

#include "base/string_set.h"
#include "base/text.h"
#include "sysfs/reader.h"
#include "sysfs/sysfs_device.h"

/* An entry that is not in use has no attributes to read. */
static char *attribute_of(struct sysfs_dir port, const char *kind, const char *index)
{
	AUTO_FREE char *path = xasprintf("gid_attrs/%s/%s", kind, index);
	char *text = NULL;

	reader_detail(port, path, &text);
	return text;
}

int sysfs_gid_table(const char *root, const char *rdma, int port, struct gid_table *ret, struct error *err)
{
	enum { VERSIONS = 2 };
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR dir = reader_start(&reader, "%s/" SYSFS_RDMA "%s/ports/%d", root, rdma, port);
	AUTO_DIR links = reader_start(&reader, "%s/" SYSFS_NET, root);
	AUTO_FREE char *layer = reader_text(dir, "link_layer");
	AUTO(drop_names) char **indexes = reader_list(dir, "gids", "");
	AUTO(string_set_clear) struct string_set types = { 0 };

	*ret = (struct gid_table){ 0 };
	for (char **index = indexes; *index && text_equal(layer, "Ethernet"); index++) {
		AUTO_FREE char *type = attribute_of(dir, "types", *index);
		AUTO_FREE char *link = type ? attribute_of(dir, "ndevs", *index) : NULL;

		ret->size++;
		ret->host += link && reader_exists(links, link);
		if (type)
			string_set_add(&types, type);
	}
	ret->per_address = string_set_count(&types) == 1 ? 1 : VERSIONS;
	/* A partial copy of sysfs has only the port's default GIDs. */
	if (ret->size <= VERSIONS)
		ret->size = 0;
	return reader.rc;
}
