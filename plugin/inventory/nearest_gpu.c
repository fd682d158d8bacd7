#include "plugin/inventory/nearest_gpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* A function, and the GPUs that are nearest to it. */
struct suitor {
	struct host_device *nic;
	const struct pci_gpu *first;
	int nearness;
	size_t ties;
	size_t alike, cards; /* the functions of its model that have the same GPUs, and the cards that they
				are on */
	const struct pci_gpu *chosen;
};

static bool same_model(const struct suitor *a, const struct suitor *b)
{
	return text_equal(a->nic->sysfs->vendor, b->nic->sysfs->vendor) &&
	       text_equal(a->nic->sysfs->device, b->nic->sysfs->device);
}

static bool are_alike(const struct suitor *a, const struct suitor *b)
{
	return a->first == b->first && a->nearness == b->nearness && same_model(a, b);
}

/* Their addresses differ in the function alone. */
static bool same_card(const struct suitor *a, const struct suitor *b)
{
	return strncmp(a->nic->id, b->nic->id, strlen(a->nic->id) - 1) == 0;
}

/* The nearest choose first, and a row of like NICs before an odd one, which is likely the host's own. */
static int compare_suitors(const void *left, const void *right)
{
	const struct suitor *a = left, *b = right;

	return b->nearness - a->nearness ?: (int)b->alike - (int)a->alike ?: strcmp(a->nic->id, b->nic->id);
}

static struct suitor suitor_of(const struct host *host, struct host_device *nic)
{
	struct suitor suitor = { nic, .first = pci_nearest_gpu(&host->gpus, nic->sysfs) };

	suitor.nearness = suitor.first ? pci_gpu_nearness(suitor.first, nic->sysfs) : 0;
	for (size_t i = 0; i < host->gpus.count; i++)
		suitor.ties += pci_gpu_nearness(&host->gpus.items[i], nic->sysfs) == suitor.nearness;
	return suitor;
}

/* The suitors are in the order of their addresses. */
static void count_alike(struct suitor *suitors, size_t count)
{
	for (struct suitor *one = suitors; one < suitors + count; one++) {
		const struct suitor *last = NULL;

		for (const struct suitor *other = suitors; other < suitors + count; other++) {
			if (!are_alike(one, other))
				continue;
			one->alike++;
			one->cards += !last || !same_card(last, other);
			last = other;
		}
	}
}

/* A card's ports stay together if there are cards enough for all the GPUs, so that one port of each card
 * covers them. Otherwise it takes the GPU that has the fewest of its model so far, and then the fewest of
 * any. */
static const struct pci_gpu *choose(const struct host *host, const struct suitor *suitors,
				    const struct suitor *next)
{
	const struct pci_gpu *best = NULL;
	size_t best_like = 0, best_any = 0;

	if (next > suitors && are_alike(next, next - 1) && same_card(next, next - 1) &&
	    next->cards >= next->ties)
		return next[-1].chosen;
	for (const struct pci_gpu *gpu = next->first; gpu < host->gpus.items + host->gpus.count; gpu++) {
		size_t like = 0, any = 0;

		if (pci_gpu_nearness(gpu, next->nic->sysfs) != next->nearness)
			continue;
		for (const struct suitor *earlier = suitors; earlier < next; earlier++) {
			any += earlier->chosen == gpu;
			like += earlier->chosen == gpu && same_model(earlier, next);
		}
		if (!best || like < best_like || (like == best_like && any < best_any)) {
			best = gpu;
			best_like = like;
			best_any = any;
		}
	}
	return best;
}

static void set_gpu(struct host *host, struct host_device *nic, const struct pci_gpu *gpu)
{
	if (text_equal(nic->gpu, gpu ? gpu->address : NULL))
		return;
	nic->gpu = gpu ? string_intern(gpu->address) : NULL;
	host_make_dirty(host, nic);
}

void nearest_gpus_assign(struct host *host)
{
	AUTO_FREE struct suitor *suitors = NULL;
	size_t count = 0;

	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (!nic->sysfs || nic->sysfs->pf_id || !nic->sysfs->pci_address)
			continue;

		struct suitor suitor = suitor_of(host, nic);

		if (suitor.first)
			*APPEND(suitors, count) = suitor;
		else
			set_gpu(host, nic, NULL);
	}
	if (!count)
		return;
	qsort(suitors, count, sizeof(*suitors), compare_suitors);
	count_alike(suitors, count);
	qsort(suitors, count, sizeof(*suitors), compare_suitors);
	for (struct suitor *next = suitors; next < suitors + count; next++) {
		next->chosen = choose(host, suitors, next);
		set_gpu(host, next->nic, next->chosen);
	}
}

const char *nearest_gpu_address(const struct host *host, const struct host_device *nic)
{
	const struct host_device *function = host_pf_of(host, nic) ?: nic;
	const struct pci_gpu *gpu = function->gpu ? NULL : pci_nearest_gpu(&host->gpus, nic->sysfs);

	return gpu ? gpu->address : function->gpu;
}
