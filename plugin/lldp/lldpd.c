#include "plugin/lldp/lldpd.h"

#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/background_task.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "base/thread.h"

#define PERIOD_MS 2000
#define ANSWER_WAIT_MS 3000
#define OUTPUT_LIMIT (4 * 1024 * 1024)
#define USUAL_TTL 120

/* Where Debian, Fedora and a build from source put them. */
static const char *const sockets[] = { "/run/lldpd.socket", "/run/lldpd/lldpd.socket", NULL };
static const char *const clients[] = { "/usr/sbin/lldpcli", "/usr/bin/lldpcli", "/usr/local/sbin/lldpcli",
				       NULL };

struct lldpd {
	const char *root;
	int wake;
	struct background_task *task;
	bool confined, told_of_none; /* These two are the thread's. */

	pthread_mutex_t mutex; /* guards the rest */
	char *links;
	struct lldpd_answer answer;
	bool has_answer;
};

void lldpd_answer_clear(struct lldpd_answer *answer)
{
	free(answer->sightings);
	*answer = (struct lldpd_answer){ 0 };
}

/* In the format json0, every member is a list. */
static const json_t *first(const json_t *object, const char *key)
{
	return json_array_get(json_object_get(object, key), 0);
}

static void read_text(const json_t *object, const char *key, char *text)
{
	const char *value = json_text_at(first(object, key), "value") ?: "";

	lldp_text_set(text, value, strlen(value));
}

static bool read_neighbour(const json_t *item, struct lldp_neighbour *ret)
{
	const json_t *chassis = first(item, "chassis"), *port = first(item, "port");
	const char *type = json_text_at(first(port, "id"), "type");
	long long ttl = USUAL_TTL;

	read_text(chassis, "id", ret->chassis_id);
	read_text(chassis, "name", ret->name);
	read_text(port, "id", ret->port_id);
	read_text(port, "descr", ret->port);
	text_to_int(json_text_at(first(port, "ttl"), "value") ?: "", 10, 1, UINT16_MAX, &ttl);
	/* An entry must outlast the wait for the next answer. */
	ret->ttl = (int)ttl + (PERIOD_MS + ANSWER_WAIT_MS) / 1000;
	return lldp_neighbour_complete(ret, text_equal(type, "ifname") || text_equal(type, "ifalias") ||
						    text_equal(type, "local"));
}

int lldpd_answer_read(const char *text, size_t size, struct lldpd_answer *answer, struct error *err)
{
	json_auto_t *reply = json_loadb(text, size, 0, NULL);
	const json_t *items = json_object_get(first(reply, "lldp"), "interface");

	if (!json_is_array(json_object_get(reply, "lldp")))
		return error_set(err, -EBADMSG, "its output is not a list of neighbours in the format json0");
	for (size_t i = 0; i < json_array_size(items); i++) {
		const json_t *item = json_array_get(items, i);
		struct lldpd_sighting found = { 0 };

		if (text_copy(found.link, sizeof(found.link), json_text_at(item, "name") ?: "") &&
		    read_neighbour(item, &found.neighbour))
			*APPEND(answer->sightings, answer->count) = found;
	}
	return 0;
}

/* Gives this thread alone, and so the programs that it starts, the node's root and few rights. They keep one
 * capability, because distributions give the client and the socket to lldpd's own user. */
static int confine(const char *root, struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2], kept[2] = { 0 };

	if (!text_equal(root, "/") && (unshare(CLONE_FS) < 0 || chroot(root) < 0 || chdir("/") < 0))
		return error_sys(err, -errno, "enter %s", root);
	if (syscall(SYS_capget, &header, held) < 0)
		return error_sys(err, -errno, "read the capabilities");
	kept->permitted = kept->effective = held->permitted & CAP_TO_MASK(CAP_DAC_OVERRIDE);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capset, &header, kept) < 0)
		return error_sys(err, -errno, "give up capabilities");
	return 0;
}

static const char *find(const char *const *paths, struct stat *ret)
{
	while (*paths && stat(*paths, ret) < 0)
		paths++;
	return *paths;
}

static int run_client(const char *socket, const char *links, char **ret, size_t *ret_size, struct error *err)
{
	struct stat unused;
	const char *argv[] = { find(clients, &unused),
			       "-u",
			       socket,
			       "-f",
			       "json0",
			       "--",
			       "show",
			       "neighbors",
			       "ports",
			       links,
			       NULL };
	AUTO_FD int output = memfd_create("lldpcli", MFD_CLOEXEC);

	if (output < 0)
		return error_sys(err, -errno, "make a file for lldpcli's output");
	if (!argv[0])
		return error_set(err, -ENOENT, "the node has %s, but no lldpcli", socket);

	pid_t pid = process_start_with(argv, (char *[]){ NULL }, PROCESS_DISCARD, output, PROCESS_DISCARD);
	int status = pid < 0 ? pid : process_wait(pid, clock_now() + ANSWER_WAIT_MS);
	if (status < 0)
		return error_sys(err, status, "run %s", argv[0]);
	if (status > 0)
		return error_set(err, -EIO, "%s got no answer through %s", argv[0], socket);
	lseek(output, 0, SEEK_SET);
	return file_read_fd(output, "lldpcli's output", OUTPUT_LIMIT, ret, ret_size, err);
}

/* lldpd makes its socket anew at each start. */
static uint64_t run_of(const struct stat *socket)
{
	return (uint64_t)socket->st_mtim.tv_sec * 1000000000 + socket->st_mtim.tv_nsec + 1;
}

static int ask(const char *links, struct lldpd_answer *answer, struct error *err)
{
	struct stat before, after;
	const char *socket = find(sockets, &before);
	AUTO_FREE char *output = NULL;
	size_t size = 0;

	if (!socket || !links)
		return 0;

	int rc = run_client(socket, links, &output, &size, err);
	if (rc < 0 || stat(socket, &after) < 0 || run_of(&before) != run_of(&after))
		return rc;
	rc = lldpd_answer_read(output, size, answer, err);
	answer->run = rc == 0 ? run_of(&before) : 0;
	return rc;
}

static char *copy_links(struct lldpd *lldpd)
{
	WITH_MUTEX(&lldpd->mutex);
	return xstrdup(lldpd->links);
}

static void post(struct lldpd *lldpd, struct lldpd_answer answer)
{
	WITH_MUTEX(&lldpd->mutex);
	lldpd_answer_clear(&lldpd->answer);
	lldpd->answer = answer;
	lldpd->has_answer = true;
	eventfd_write(lldpd->wake, 1);
}

static int run(void *context, struct error *err)
{
	struct lldpd *lldpd = context;
	AUTO_FREE char *links = copy_links(lldpd);
	struct lldpd_answer answer = { 0 };
	int rc = lldpd->confined ? 0 : confine(lldpd->root, err);

	lldpd->confined = rc == 0;
	rc = rc ?: ask(links, &answer, err);
	if (answer.run || !lldpd->told_of_none)
		post(lldpd, answer);
	lldpd->told_of_none = !answer.run;
	return rc < 0 ? error_wrap(err, rc, "cannot ask lldpd") : 0;
}

int lldpd_start(const char *root, int wake, struct lldpd **ret, struct error *err)
{
	AUTO_FREE struct lldpd *lldpd = xcalloc(1, sizeof(*lldpd));

	*lldpd = (struct lldpd){ .root = root, .wake = wake, .mutex = PTHREAD_MUTEX_INITIALIZER };

	int rc = background_task_start("lldpd", run, lldpd, PERIOD_MS, &lldpd->task, err);
	if (rc == 0)
		*ret = TAKE(lldpd);
	return rc;
}

void lldpd_stop(struct lldpd *lldpd)
{
	if (!lldpd)
		return;
	background_task_stop(lldpd->task);
	lldpd_answer_clear(&lldpd->answer);
	free(lldpd->links);
	free(lldpd);
}

void lldpd_set_links(struct lldpd *lldpd, const char *links)
{
	WITH_MUTEX(&lldpd->mutex);
	if (text_equal(links, lldpd->links))
		return;
	free(lldpd->links);
	lldpd->links = xstrdup(links);
	background_task_request(lldpd->task, 0);
}

bool lldpd_take(struct lldpd *lldpd, struct lldpd_answer *ret)
{
	WITH_MUTEX(&lldpd->mutex);
	bool had = lldpd->has_answer;

	*ret = lldpd->answer;
	lldpd->answer = (struct lldpd_answer){ 0 };
	lldpd->has_answer = false;
	return had;
}
