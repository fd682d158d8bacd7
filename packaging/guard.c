/* The chart's pre-delete hook: fails while any pod holds one of the driver's devices. With --idle it only
 * waits to be stopped, since a DaemonSet's pod must go on running and the image has no sleep. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/versions.h"

#define WAIT 60000
#define CLAIMS_SHOWN 20

struct census {
	const char *driver;
	size_t in_use;
};

static bool names_driver(const json_t *entries, const char *key, const char *driver)
{
	for (size_t i = 0; i < json_array_size(entries); i++)
		if (text_equal(json_text_at(json_array_get(entries, i), key), driver))
			return true;
	return false;
}

/* All that count_claim() reads. The list has every tenant's claims, for every driver. */
static const char *const claim_keys[] = { "metadata",   "namespace", "name",    "status", "reservedFor",
					  "allocation", "devices",   "results", "driver", "resourceHandles",
					  "driverName", "resource",  NULL };

static void count_claim(void *context, const json_t *claim)
{
	struct census *census = context;
	const json_t *allocation = json_at(claim, "status.allocation");
	/* Kubernetes 1.30 has handles where later releases have results. */
	bool ours = names_driver(json_at(allocation, "devices.results"), "driver", census->driver) ||
		    names_driver(json_at(allocation, "resourceHandles"), "driverName", census->driver);
	const json_t *user = json_array_get(json_at(claim, "status.reservedFor"), 0);

	if (ours && user && census->in_use++ < CLAIMS_SHOWN)
		printf(text_equal(json_text_at(user, "resource"), "podgroups")
			       ? "claim %s/%s is reserved for PodGroup %s, which must be deleted too\n"
			       : "claim %s/%s is in use by pod %s\n",
		       json_text_at(claim, "metadata.namespace"), json_text_at(claim, "metadata.name"),
		       json_text_at(user, "name"));
}

static int take_census(struct census *census, struct error *err)
{
	AUTO(drop_api) struct api *api = NULL;
	const struct resource_version *version = NULL;
	struct api_request request = { .deadline = clock_now() + WAIT };
	int rc = api_open(NULL, &api, err);

	rc = rc ?: api_resource_version(api, &request, &version, err);
	if (rc != 0)
		return rc;

	AUTO_FREE char *path = xasprintf("/apis/" RESOURCE_GROUP "/%s/resourceclaims", version->name);
	request.path = path;
	request.keys = claim_keys;
	return api_list(api, &request, count_claim, census, NULL, err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (argc == 2 && text_equal(argv[1], "--idle")) {
		signal(SIGTERM, _exit); /* A container's first process has no default action. */
		for (;;)
			pause();
	}
	if (argc != 3) {
		fputs("usage: nicdra-guard DRIVER ADVICE | --idle\n", stderr);
		return 2;
	}
	memory_init();

	struct census census = { .driver = argv[1] };
	if (take_census(&census, &err) < 0)
		printf("cannot tell whether devices are in use: %s\n", err.text);
	else if (census.in_use)
		printf("%zu in all: delete their pods first, since only the daemon can take the devices "
		       "back\n",
		       census.in_use);
	else
		return EXIT_SUCCESS;
	puts(argv[2]);
	return EXIT_FAILURE;
}
