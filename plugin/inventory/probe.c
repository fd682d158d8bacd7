#include "plugin/inventory/probe.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

char *probe_firmware(const char *ifname, const char *pci_address)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (char *)&info };

	text_copy(request.ifr_name, sizeof(request.ifr_name), ifname);
	if (fd < 0 || ioctl(fd, SIOCETHTOOL, &request) < 0 ||
	    strncmp(info.bus_info, pci_address, sizeof(info.bus_info)) != 0)
		return NULL;

	AUTO_FREE char *version = text_trim(xstrndup(info.fw_version, sizeof(info.fw_version)));

	return *version && !text_equal(version, "N/A") ? TAKE(version) : NULL;
}

struct verbs {
	bool tried, loaded;
	struct ibv_device **(*get_device_list)(int *count);
	void (*free_device_list)(struct ibv_device **list);
	struct ibv_context *(*open_device)(struct ibv_device *device);
	int (*close_device)(struct ibv_context *context);

	bool listed;
	struct ibv_device **devices, **sorted;
	size_t count;
};

struct verbs *verbs_new(void)
{
	return xcalloc(1, sizeof(struct verbs));
}

void verbs_forget_devices(struct verbs *verbs)
{
	if (verbs->devices)
		verbs->free_device_list(TAKE(verbs->devices));
	free(TAKE(verbs->sorted));
	verbs->listed = false;
	verbs->count = 0;
}

void verbs_free(struct verbs *verbs)
{
	if (verbs)
		verbs_forget_devices(verbs);
	free(verbs);
}

/* The library is never unloaded: its providers register themselves for good. */
static bool load(struct verbs *verbs)
{
	if (verbs->tried)
		return verbs->loaded;
	verbs->tried = true;

	void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);

	if (library) {
		verbs->get_device_list = dlsym(library, "ibv_get_device_list");
		verbs->free_device_list = dlsym(library, "ibv_free_device_list");
		verbs->open_device = dlsym(library, "ibv_open_device");
		verbs->close_device = dlsym(library, "ibv_close_device");
	}
	verbs->loaded = verbs->get_device_list && verbs->free_device_list && verbs->open_device &&
			verbs->close_device;
	if (!verbs->loaded)
		log_warn("devices will lack the attribute odp until libibverbs is installed: %s",
			 dlerror() ?: "it is incomplete");
	return verbs->loaded;
}

static int compare_name(const void *name, const void *device)
{
	return strcmp(name, (*(struct ibv_device *const *)device)->name);
}

static int compare_devices(const void *a, const void *b)
{
	return compare_name((*(struct ibv_device *const *)a)->name, b);
}

static void list_devices(struct verbs *verbs)
{
	verbs->listed = true;
	/* The library opens nothing that is not in this folder. */
	if (!file_exists("/dev/infiniband") || !load(verbs))
		return;
	verbs->devices = verbs->get_device_list(NULL);
	for (struct ibv_device **device = verbs->devices; device && *device; device++)
		*APPEND(verbs->sorted, verbs->count) = *device;
	if (verbs->count)
		qsort(verbs->sorted, verbs->count, sizeof(*verbs->sorted), compare_devices);
}

int verbs_has_odp(struct verbs *verbs, const char *rdma_name)
{
	if (!verbs->listed)
		list_devices(verbs);
	if (!verbs->count)
		return -1;

	struct ibv_device **found =
		bsearch(rdma_name, verbs->sorted, verbs->count, sizeof(*found), compare_name);
	struct ibv_context *context = found ? verbs->open_device(*found) : NULL;

	if (!context)
		return -1;

	/* ibv_query_device_ex() is an inline function that would link the library in. */
	const struct verbs_context *operations = verbs_get_ctx_op(context, query_device_ex);
	struct ibv_device_attr_ex attributes = { 0 };
	int rc = operations ? operations->query_device_ex(context, NULL, &attributes, sizeof(attributes)) : 0;

	verbs->close_device(context);
	if (rc != 0 && rc != EOPNOTSUPP && rc != ENOSYS)
		return -1;
	return attributes.odp_caps.general_caps & IBV_ODP_SUPPORT ? 1 : 0;
}
