#include "plugin/inventory/pf_setup.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "netlink/link.h"
#include "plugin/inventory/pf_addresses.h"
#include "plugin/inventory/pf_new_vfs.h"
#include "plugin/inventory/pf_originals.h"
#include "plugin/inventory/policy.h"
#include "sysfs/scan.h"

#define API_PAUSE 1000 /* before the API server is asked again */

struct plan {
	int vf_count, mtu; /* -1: leave it */
	bool up, take_from_host;
	bool addresses; /* An earlier set-up has left VFs without theirs. */
	uint64_t guids[2];
	bool waits; /* for a use to end, before the rest can be done */
};

struct pf_change {
	struct host_device *pf; /* The thread only reads its sysfs. */
	struct plan plan;
	json_t *unaddressed; /* the numbers of the VFs that are to get addresses */
	char *failures;
	bool again; /* What is left is worth another try before the next rescan. */
};

struct pf_setup {
	const char *root;
	const struct inventory_options *options;
	struct pf_change *changes;
	size_t count;
	struct string_set unaffected; /* the names of the devices that a prepare may take meanwhile */
	int exclusion, wake;
	pthread_t thread;
	bool threaded;
	atomic_bool done;
};

static bool plan_is_empty(const struct plan *plan)
{
	return plan->vf_count < 0 && plan->mtu < 0 && !plan->up && !plan->addresses;
}

static void complain(struct host_device *pf, const char *words)
{
	LOG_SCOPE(.device = pf->sysfs->name);

	if (!text_equal(words, pf->setup_complaint))
		log_warn("cannot set up the PF %s: %s", pf->sysfs->name, words);
	free(pf->setup_complaint);
	pf->setup_complaint = xstrdup(words);
}

static struct plan differences(const struct host *host, const struct sysfs_device *sysfs,
			       const struct group *group)
{
	struct plan plan = { .vf_count = -1, .mtu = -1, .take_from_host = group->take_from_host };

	if (group->pf_num_vfs >= 0 && group->pf_num_vfs != (sysfs->vf_count < 0 ? 0 : sysfs->vf_count))
		plan.vf_count = group->pf_num_vfs;
	for (size_t i = 0; i < sysfs->netdev_count; i++) {
		struct link link = host_link(host, &sysfs->netdevs[i]);

		plan.up |= !link.up;
		if (group->pf_mtu >= 0 && link.mtu != group->pf_mtu)
			plan.mtu = group->pf_mtu;
	}
	return plan;
}

static char *why_untouchable(const struct host *host, const struct host_device *pf,
			     const struct selector_subject *subject, const struct group *group)
{
	AUTO_FREE char *other = policy_other_use(host, pf, subject, NULL);
	AUTO_FREE char *use = group->take_from_host ? NULL : policy_host_use(host, pf->sysfs);

	if ((pf->held && pf->held_in_this_boot) || other)
		return xasprintf("it %s", other ?: "is held by a claim");
	if (policy_carries_a_claim(host, pf))
		return xstrdup("it lies beneath a link that a claim holds");
	return use ? xasprintf("it %s; to change it anyway, give group %s takeFromHost", use, group->name)
		   : NULL;
}

/* Ports that are parts of one device have their VFs in common. */
static bool is_vf_of(const struct sysfs_device *vf, const struct sysfs_device *pf)
{
	if (sysfs_device_is_part(pf))
		return vf->type == SYSFS_VF && strncmp(vf->id, pf->id, strcspn(pf->id, "#") + 1) == 0;
	return text_equal(vf->pf_id, pf->id);
}

static const struct host_device *busy_vf(const struct host *host, const struct host_device *pf)
{
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (nic->occupied && nic->sysfs && is_vf_of(nic->sysfs, pf->sysfs))
			return nic;
	}
	return NULL;
}

static char *why_busy(const struct host *host, const struct host_device *pf)
{
	return busy_vf(host, pf) ? xstrdup("some of its VFs are in use; it will be set up once they are free")
				 : NULL;
}

struct unread_search {
	const struct host *host;
	bool found;
};

static void look_for_unread(const char *id, void *context)
{
	struct unread_search *search = context;

	search->found |= host_failed_to_read(search->host, id);
}

/* A VF that could not be read may be in use. */
static char *why_unknown(const struct host *host, const struct host_device *pf)
{
	struct unread_search search = { host, pf->vfs_unlisted };
	struct error err;

	if (pf->failure || sysfs_scan_vfs(host->root, pf->sysfs, look_for_unread, &search, &err) < 0)
		return xasprintf("it cannot be read: %s", pf->failure ?: err.text);
	return search.found ? xstrdup("some of its VFs cannot be read; it will be set up once they can")
			    : NULL;
}

char *pf_setup_obstacle(const struct host *host, const struct host_device *pf, bool take_from_host)
{
	AUTO(subject_clear) struct selector_subject subject = subject_of(host, pf);
	AUTO_FREE char *unknown = why_unknown(host, pf);
	AUTO_FREE char *use = policy_other_use(host, pf, &subject, NULL);
	const struct host_device *vf = busy_vf(host, pf);

	if (unknown)
		return xstrdup("it or one of its VFs cannot be read");
	if (!use && !take_from_host)
		use = policy_host_use(host, pf->sysfs);
	if (use)
		return xasprintf("it %s", use);
	return vf ? xasprintf("its VF %s is in use", vf->sysfs->name) : NULL;
}

/* Those that await their addresses and that nobody is using. The caller owns the array. */
static json_t *free_unaddressed(const struct host *host, struct host_device *pf)
{
	const struct sysfs_device *sysfs = pf->sysfs;
	json_t *numbers = json_array();

	if (!pf_unaddressed(host, pf))
		return numbers;
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (nic->sysfs && !nic->occupied && !nic->failure && is_vf_of(nic->sysfs, sysfs) &&
		    pf_vf_is_unaddressed(host, pf, nic->sysfs->index))
			json_array_append_new(numbers, json_integer(nic->sysfs->index));
	}
	return numbers;
}

static struct plan plan_for(const struct host *host, struct host_device *pf)
{
	const struct plan nothing = { .vf_count = -1, .mtu = -1 };

	if (!pf->sysfs || pf->sysfs->type != SYSFS_PF)
		return nothing;

	AUTO(subject_clear) struct selector_subject subject = subject_of(host, pf);
	const struct group *group = node_config_group_for_pf(host->config, &subject, host->labels);

	if (!group || node_config_excludes(host->config, &subject, host->labels))
		return nothing;

	struct plan plan = differences(host, pf->sysfs, group);
	AUTO_FREE char *obstacle = NULL;

	if (!plan_is_empty(&plan))
		obstacle = why_unknown(host, pf) ?: why_untouchable(host, pf, &subject, group);
	if (obstacle)
		plan = nothing;
	else if (plan.vf_count >= 0 || plan.mtu >= 0) /* A new MTU resets some NICs, with all their VFs. */
		obstacle = why_busy(host, pf);
	if (obstacle) {
		complain(pf, obstacle);
		plan.vf_count = plan.mtu = -1;
		plan.waits = true;
	}

	/* This changes only VFs that nicdra has made and never offered, so whoever uses the PF is no
	 * obstacle. */
	json_auto_t *numbers = plan.vf_count < 0 ? free_unaddressed(host, pf) : NULL;

	plan.addresses = json_array_size(numbers) > 0;
	plan.waits |= numbers && json_array_size(numbers) < json_array_size(pf_unaddressed(host, pf));
	memcpy(plan.guids, group->pf_guids, sizeof(plan.guids));
	return plan;
}

bool pf_setup_wanted(struct host *host)
{
	bool wanted = false;

	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (!nic->setup_due)
			continue;

		struct plan plan = plan_for(host, nic);

		wanted |= !plan_is_empty(&plan);
		nic->setup_due = plan.waits || !plan_is_empty(&plan);
	}
	return wanted;
}

static int set_link(const char *name, const struct plan *plan, struct error *err)
{
	AUTO(drop_netlink) struct netlink *route = NULL;
	struct link link = { 0 };
	int rc = netlink_open(NETLINK_ROUTE, &route, err);

	rc = rc ?: link_get_named(route, name, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? error_set(err, rc, "there is no link %s", name) : rc;
	rc = plan->mtu < 0 ? 0 : link_set_mtu(route, link.index, plan->mtu, err);
	if (rc < 0)
		return error_wrap(err, rc, "set the MTU of %s to %d", name, plan->mtu);
	rc = link.up ? 0 : link_set_up(route, link.index, true, err);
	return rc < 0 ? error_wrap(err, rc, "bring %s up", name) : 0;
}

static void note_result(struct pf_change *change, int rc, const struct error *err)
{
	if (rc < 0)
		text_append(&change->failures, "; ", "%s", err->text);
	change->again |= errno_is_shortage(rc);
}

static void give_addresses(const struct pf_setup *setup, struct pf_change *change)
{
	const struct sysfs_device *pf = change->pf->sysfs;
	const struct plan *plan = &change->plan;
	const struct new_vfs vfs = { setup->options,
				     pf,
				     plan->vf_count < 0 ? pf->vf_count : plan->vf_count,
				     { plan->guids[0], plan->guids[1] },
				     change->unaddressed };
	json_auto_t *done = json_array();
	struct error err;
	int rc = new_vfs_give_addresses(&vfs, done, &err);

	note_result(change, rc, &err);
	change->again |= rc == -EAGAIN || (rc == 0 && json_array_size(done) < json_array_size(vfs.numbers));
	if (rc == -EAGAIN)
		clock_sleep(API_PAUSE);
	if (json_array_size(done) && setup->options->state_dir)
		note_result(change, pf_addresses_strike(setup->options->state_dir, pf->id, done, &err), &err);
}

/* The links first, since some drivers make VFs only for a PF that is up, and give them its MTU. */
static void apply(const struct pf_setup *setup, struct pf_change *change)
{
	const struct sysfs_device *pf = change->pf->sysfs;
	const struct plan *plan = &change->plan;
	struct error err;

	for (size_t i = 0; (plan->up || plan->mtu >= 0) && i < pf->netdev_count; i++)
		note_result(change, set_link(pf->netdevs[i].name, plan, &err), &err);

	int rc = plan->vf_count < 0 ? 0 : sysfs_device_set_vf_count(setup->root, pf, plan->vf_count, &err);

	note_result(change, rc, &err);
	if (rc == 0 && json_array_size(change->unaddressed))
		give_addresses(setup, change);
	/* VFs of that number that come later are somebody else's. */
	if (rc < 0 && rc != -ERANGE && setup->options->state_dir)
		pf_addresses_strike(setup->options->state_dir, pf->id, NULL, &err);
}

static void *apply_all(void *argument)
{
	struct pf_setup *setup = argument;

	for (size_t i = 0; i < setup->count; i++)
		apply(setup, &setup->changes[i]);
	setup->done = true;
	eventfd_write(setup->wake, 1);
	return NULL;
}

static bool is_affected(const struct pf_setup *setup, const struct sysfs_device *device)
{
	for (size_t i = 0; i < setup->count; i++) {
		const struct sysfs_device *pf = setup->changes[i].pf->sysfs;

		if (device == pf || is_vf_of(device, pf))
			return true;
	}
	return false;
}

static int note_original(const struct host *host, struct host_device *nic, const struct plan *plan,
			 struct error *err)
{
	const struct sysfs_device *pf = nic->sysfs;
	json_auto_t *pfs = NULL;
	int rc = pf_originals_load(host->state_dir, &pfs, err);

	if (rc < 0)
		return rc;

	json_t *entry = json_ensure_object(pfs, pf->id);

	if (plan->vf_count >= 0 || plan->mtu >= 0 || plan->up)
		json_object_set_new(entry, "takeFromHost", json_boolean(plan->take_from_host));
	if (plan->vf_count >= 0 && pf->vf_count >= 0) {
		/* The way to another count leads through none, and may end there. */
		pf_original_note(entry, PF_VF_COUNT, 0, pf->vf_count, 0);
		pf_original_note(entry, PF_VF_COUNT, 0, pf->vf_count, plan->vf_count);
		if (pf->vf_limit < 0 || plan->vf_count <= pf->vf_limit)
			pf_addresses_note(nic, entry, plan->vf_count);
	}
	for (size_t i = 0; i < pf->netdev_count; i++) {
		struct link link = host_link(host, &pf->netdevs[i]);

		if (plan->mtu >= 0)
			pf_original_note(entry, PF_MTU, i, link.mtu, plan->mtu);
		if (plan->up)
			pf_original_note(entry, PF_UP, i, link.up, true);
	}
	return pf_originals_save(host->state_dir, pfs, err);
}

/* What could not be put back is not changed. */
static bool is_noted(const struct host *host, struct host_device *pf, const struct plan *plan)
{
	struct error err;
	int rc = host->state_dir ? note_original(host, pf, plan, &err) : 0;

	if (rc < 0)
		complain(pf, err.text);
	pf->setup_due |= errno_is_shortage(rc);
	return rc == 0;
}

struct pf_setup *pf_setup_start(struct host *host, int exclusion, int wake)
{
	struct pf_setup *setup = xcalloc(1, sizeof(*setup));
	struct error ignored;

	*setup = (struct pf_setup){
		.root = host->root, .options = host->options, .exclusion = exclusion, .wake = wake
	};
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (!nic->setup_due)
			continue;

		nic->unaddressed_round = 0; /* Another daemon may have had the lock. */

		struct plan plan = plan_for(host, nic);
		json_auto_t *numbers = plan.addresses ? free_unaddressed(host, nic) : NULL;

		/* What fails is left until the next rescan, since trying makes events of its own. */
		nic->setup_due = plan.waits && !plan.up && !plan.addresses;
		nic->changing = !plan_is_empty(&plan) && is_noted(host, nic, &plan);
		if (nic->changing && plan.vf_count >= 0)
			numbers = json_deep_copy(pf_unaddressed(host, nic));
		if (nic->changing)
			*APPEND(setup->changes, setup->count) =
				(struct pf_change){ .pf = nic, .plan = plan, .unaddressed = TAKE(numbers) };
	}
	if (!setup->count) {
		pf_setup_finish(host, setup);
		return NULL;
	}
	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (nic->sysfs && !is_affected(setup, nic->sysfs))
			string_set_add(&setup->unaffected, nic->sysfs->name);
	}
	setup->threaded = thread_start("pf-setup", apply_all, setup, &setup->thread, &ignored) == 0;
	if (!setup->threaded)
		apply_all(setup);
	return setup;
}

bool pf_setup_is_done(const struct pf_setup *setup)
{
	return setup->done;
}

void pf_setup_finish(struct host *host, struct pf_setup *setup)
{
	if (!setup)
		return;
	if (setup->threaded)
		pthread_join(setup->thread, NULL);
	for (size_t i = 0; i < setup->count; i++) {
		struct pf_change *change = &setup->changes[i];
		struct host_device *pf = change->pf;

		if (change->failures) {
			complain(pf, change->failures);
		} else if (!change->plan.waits) {
			log_info("set up the PF %s", pf->sysfs->name);
			free(TAKE(pf->setup_complaint));
		}
		pf->setup_due |= change->plan.addresses && change->plan.waits && !change->failures;
		free(change->failures);
		json_decref(change->unaddressed);
		pf->setup_due |= change->again;
		pf->changing = false;
		host_mark(host, pf->id);
		for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next)
			if (nic->sysfs && is_vf_of(nic->sysfs, pf->sysfs))
				host_mark(host, nic->id);
	}
	drop_fd(&setup->exclusion);
	string_set_clear(&setup->unaffected);
	free(setup->changes);
	free(setup);
}

int pf_setup_share_exclusion(const struct pf_setup *setup, const struct string_set *names)
{
	STRING_SET_FOREACH(name, names) {
		/* Not every virtual link is followed, and none is a PF or a VF. */
		if (!string_set_has(&setup->unaffected, name->text) && !text_starts_with(name->text, "net-"))
			return -1;
	}
	return fcntl(setup->exclusion, F_DUPFD_CLOEXEC, 0);
}
