#include "plugin/inventory/probe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "sysfs/reader.h"

#define NODES "/dev/infiniband"

int probe_firmware(const char *ifname, const char *pci_address, char **version)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (char *)&info };

	text_copy(request.ifr_name, sizeof(request.ifr_name), ifname);
	if (fd < 0 || ioctl(fd, SIOCETHTOOL, &request) < 0)
		return errno_is_absence(-errno) ? 0 : -errno;
	if (strncmp(info.bus_info, pci_address, sizeof(info.bus_info)) != 0)
		return 0;

	AUTO_FREE char *text = text_trim(xstrndup(info.fw_version, sizeof(info.fw_version)));

	free(*version);
	*version = *text && !text_equal(text, "N/A") ? TAKE(text) : NULL;
	return 0;
}

struct verbs {
	bool loaded, warned, refused;
	struct ibv_device **(*get_device_list)(int *count);
	void (*free_device_list)(struct ibv_device **list);
	struct ibv_context *(*open_device)(struct ibv_device *device);
	int (*close_device)(struct ibv_context *context);

	bool listed;
	int list_failure;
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
	if (verbs->loaded)
		return true;

	void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);

	if (library) {
		verbs->get_device_list = dlsym(library, "ibv_get_device_list");
		verbs->free_device_list = dlsym(library, "ibv_free_device_list");
		verbs->open_device = dlsym(library, "ibv_open_device");
		verbs->close_device = dlsym(library, "ibv_close_device");
	}
	verbs->loaded = verbs->get_device_list && verbs->free_device_list && verbs->open_device &&
			verbs->close_device;
	if (!verbs->loaded && !verbs->warned)
		log_warn("devices will lack the attribute odp until libibverbs is installed: %s",
			 dlerror() ?: "it is incomplete");
	verbs->warned |= !verbs->loaded;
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

/* The library loads its providers only once, and passes over those and the devices that it cannot open. So it
 * is not asked while descriptors are short. */
static int check_descriptors(void)
{
	int spare[8], rc = 0;
	size_t count = 0;

	while (count < ARRAY_SIZE(spare) && (spare[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
		count++;
	if (count < ARRAY_SIZE(spare))
		rc = -errno;
	while (count)
		close(spare[--count]);
	return rc;
}

/* A process that is not allowed to open RDMA devices stays so. */
static int failure_of(int code)
{
	return errno_is_absence(-code) || code == ENOSYS || code == EPERM || code == EACCES ? 0 : -code;
}

/* Whether there are uverbs nodes and this process may open none, as under a container's device cgroup. The
 * library would wait five seconds for each device, for udev to make a node that it can open. */
static bool is_refused(void)
{
	AUTO(drop_names) char **names = NULL;
	struct error ignored;
	bool refused = false;

	if (dir_list(NODES, &names, &ignored) < 0)
		return false;
	for (char **name = names; *name; name++) {
		AUTO_FREE char *path = xasprintf(NODES "/%s", *name);

		if (!text_starts_with(*name, "uverbs"))
			continue;
		if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0)
			return false;
		refused |= errno == EPERM || errno == EACCES;
	}
	return refused;
}

static int list_devices(struct verbs *verbs)
{
	/* The library opens nothing that is not in this folder. */
	if (!file_exists(NODES))
		return failure_of(errno);
	if (is_refused()) {
		if (!verbs->refused)
			log_warn("devices lack the attribute odp, since this process may not open " NODES
				 "/uverbs*; to select on it, set it in the node config's attributes, or "
				 "give the chart privileged=true");
		verbs->refused = true;
		return 0;
	}

	int rc = check_descriptors();

	if (rc < 0 || !load(verbs))
		return rc;
	verbs->devices = verbs->get_device_list(NULL);
	if (!verbs->devices)
		return failure_of(errno);
	for (struct ibv_device **device = verbs->devices; *device; device++)
		*APPEND(verbs->sorted, verbs->count) = *device;
	if (verbs->count)
		qsort(verbs->sorted, verbs->count, sizeof(*verbs->sorted), compare_devices);
	return 0;
}

int verbs_ask_odp(struct verbs *verbs, const char *rdma_name, int *odp)
{
	if (!verbs->listed)
		verbs->list_failure = list_devices(verbs);
	verbs->listed = true;
	if (!verbs->count)
		return verbs->list_failure;

	struct ibv_device **found =
		bsearch(rdma_name, verbs->sorted, verbs->count, sizeof(*found), compare_name);

	errno = 0;
	struct ibv_context *context = found ? verbs->open_device(*found) : NULL;

	if (!context)
		return failure_of(errno);

	/* ibv_query_device_ex() is an inline function that would link the library in. */
	const struct verbs_context *operations = verbs_get_ctx_op(context, query_device_ex);
	struct ibv_device_attr_ex attributes = { 0 };
	int rc = operations ? operations->query_device_ex(context, NULL, &attributes, sizeof(attributes)) : 0;

	verbs->close_device(context);
	if (rc != 0 && rc != EOPNOTSUPP && rc != ENOSYS)
		return failure_of(abs(rc));
	*odp = attributes.odp_caps.general_caps & IBV_ODP_SUPPORT ? 1 : 0;
	return 0;
}
