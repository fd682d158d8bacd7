#include "plugin/claims/pod_health.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/string_set.h"
#include "base/thread.h"
#include "nic/pod_trouble.h"
#include "plugin/inventory/health.h"

struct held_link {
	/* One for each kind, so that trouble which keeps changing its kind keeps its text. */
	struct health troubles[TROUBLE_KINDS];
	bool past_excuses;       /* It has had a carrier, or the time for one. */
	char *id, *device_fault; /* The inventory damps that itself. */
};

struct held_links {
	size_t count;
	struct held_link links[];
};

struct pod_health {
	pthread_mutex_t mutex;
	struct string_set claims; /* by UID; a value is a struct held_links */
};

struct pod_health *pod_health_new(void)
{
	struct pod_health *health = xcalloc(1, sizeof(*health));

	pthread_mutex_init(&health->mutex, NULL);
	return health;
}

static void end_trouble(struct health *damped)
{
	free(TAKE(damped->fault));
	free(TAKE(damped->next_fault));
	damped->recover_at = 0;
}

static void held_links_free(struct held_links *held)
{
	for (size_t i = 0; held && i < held->count; i++) {
		for (size_t kind = 0; kind < TROUBLE_KINDS; kind++)
			end_trouble(&held->links[i].troubles[kind]);
		free(held->links[i].id);
		free(held->links[i].device_fault);
	}
	free(held);
}

void pod_health_free(struct pod_health *health)
{
	STRING_SET_FOREACH(claim, &health->claims)
		held_links_free(claim->value);
	string_set_clear(&health->claims);
	free(health);
}

void pod_health_forget(struct pod_health *health, const char *uid)
{
	WITH_MUTEX(&health->mutex);
	held_links_free(string_set_value(&health->claims, uid));
	string_set_remove(&health->claims, uid);
}

static struct held_link *find_or_add(struct pod_health *health, const struct record *record, size_t position)
{
	struct string_member *claim = string_set_add(&health->claims, record->uid);
	struct held_links *held = claim->value;

	if (!held || held->count != record->device_count) {
		held_links_free(held);
		held = claim->value = xcalloc(1, sizeof(*held) + record->device_count * sizeof(*held->links));
		held->count = record->device_count;
	}
	return &held->links[position];
}

static const char *inventory_fault(const struct device_list *devices, const struct record_device *device)
{
	const struct device *listed = devices ? device_list_find(devices, device->name) : NULL;

	return listed ? listed->unhealthy : NULL;
}

/* Returns when to ask again. */
static msec_t judge(struct held_link *link, const struct pod_trouble *trouble, bool known_to_inventory,
		    bool mended)
{
	msec_t now = clock_now(), again = NEVER;
	bool excused = trouble->excused && !link->past_excuses;
	const char *text = excused ? NULL : trouble->text;

	link->past_excuses |= trouble->has_link && !excused;
	free(link->device_fault);
	link->device_fault = trouble->of_device ? xstrdup(text) : NULL;
	for (size_t kind = 0; kind < TROUBLE_KINDS; kind++) {
		struct health *damped = &link->troubles[kind];
		const char *fault = kind == trouble->kind ? text : NULL;
		/* A VF's carrier follows its PF's with a lag, which must not make two faults of one. */
		bool is_over = kind == TROUBLE_NO_CARRIER ? known_to_inventory : mended && !fault;

		if (is_over)
			end_trouble(damped);
		else
			again = MIN(again, health_damp(damped, xstrdup(fault), now) ?: NEVER);
	}
	return excused ? MIN(again, now + trouble->excused) : again;
}

int pod_health_update(struct pod_health *health, const struct record *record,
		      const struct device_list *devices, bool mended, msec_t *ret_again, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO(pod_trouble_clear) struct pod_trouble trouble = { 0 };
		int looked = pod_trouble_read(record, device, &trouble, err);

		rc = looked ?: rc;
		if (looked < 0 || trouble.in_hook)
			continue;

		WITH_MUTEX(&health->mutex);
		struct held_link *link = find_or_add(health, record, i);
		msec_t again = judge(link, &trouble, inventory_fault(devices, device), mended);

		free(link->id);
		link->id = xstrdup(device->id);
		*ret_again = MIN(*ret_again, again);
	}
	return rc;
}

struct device_verdict pod_health_verdict(struct pod_health *health, const struct record *record,
					 size_t position, const struct device_list *devices)
{
	const char *reason = inventory_fault(devices, &record->devices[position]);

	WITH_MUTEX(&health->mutex);
	const struct held_link *link = find_or_add(health, record, position);

	for (size_t kind = 0; kind < TROUBLE_KINDS; kind++)
		reason = reason ?: link->troubles[kind].fault;
	return (struct device_verdict){ xstrdup(reason), xstrdup(link->troubles[TROUBLE_LOST].fault) };
}

void device_verdict_clear(struct device_verdict *verdict)
{
	free(TAKE(verdict->unhealthy));
	free(TAKE(verdict->lost));
}

json_t *pod_health_faults(struct pod_health *health)
{
	json_t *faults = json_object();

	WITH_MUTEX(&health->mutex);
	STRING_SET_FOREACH(claim, &health->claims) {
		const struct held_links *held = claim->value;

		for (size_t i = 0; i < held->count; i++)
			json_set_text(faults, held->links[i].id, held->links[i].device_fault);
	}
	return faults;
}

json_t *pod_health_read_faults(const char *state_dir)
{
	struct pod_health *health = pod_health_new();
	AUTO(drop_names) char **uids = NULL;
	struct error ignored;
	msec_t again = NEVER;

	record_list(state_dir, &uids, &ignored);
	for (char **uid = uids; uid && *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;

		if (record_load(state_dir, *uid, &record, &ignored) == 0 && record_is_of_this_boot(record))
			pod_health_update(health, record, NULL, false, &again, &ignored);
	}

	json_t *faults = pod_health_faults(health);

	pod_health_free(health);
	return faults;
}
