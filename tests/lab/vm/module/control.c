// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The test's side: delays, refusals and counts, through /proc/imitation.
 *
 * A write is one line, "FUNCTION VERB NAME NUMBER [NUMBER]", where FUNCTION is "pf0", "pf0v1" or "all". It
 * returns once what has become due is done. A read gives lines of "FUNCTION NAME COUNT". */
#include "imitation.h"

#include <linux/delay.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

static const char *const delay_names[DELAYS] = {
	[DELAY_LINK] = "link",
	[DELAY_RDMA] = "rdma",
	[DELAY_RENAME] = "rename",
	[DELAY_CARRIER] = "carrier",
	[DELAY_SUBNET_MANAGER] = "subnet_manager",
	[DELAY_RESET] = "reset",
	[DELAY_PF_BUSY] = "pf_busy",
};

static const char *const call_names[CALLS] = {
	[CALL_BIND] = "bind",
	[CALL_OPEN] = "open",
	[CALL_SET_MAC] = "set_mac",
	[CALL_SET_VF_MAC] = "set_vf_mac",
	[CALL_SET_VF_VLAN] = "set_vf_vlan",
	[CALL_SET_VF_RATE] = "set_vf_rate",
	[CALL_SET_VF_SPOOFCHK] = "set_vf_spoofchk",
	[CALL_SET_VF_TRUST] = "set_vf_trust",
	[CALL_SET_VF_LINK_STATE] = "set_vf_link_state",
	[CALL_SET_VF_GUID] = "set_vf_guid",
	[CALL_GET_VF_CONFIG] = "get_vf_config",
	[CALL_QUERY_PORT] = "query_port",
};

static const char *const event_names[EVENTS] = {
	[EVENT_RESET] = "reset",
	[EVENT_RENAME] = "rename",
	[EVENT_RDMA_ADD] = "rdma_add",
	[EVENT_SPOOFED] = "spoofed",
};

static DEFINE_SPINLOCK(lock); /* of every function's delays and calls */

static void settle_now(struct function *f)
{
	mod_delayed_work(system_long_wq, &f->settle, 0);
}

/* Returns the jiffies that are left. A delay that is seen to be over stays over, whatever is set later. */
static long time_left(struct function *f, enum delay delay)
{
	typeof(f->delays[0]) *d = &f->delays[delay];
	long left;

	if (!d->running)
		return 0;
	if (d->ms == HELD)
		return LONG_MAX;
	left = d->since + msecs_to_jiffies(d->ms) - jiffies;
	if (left > 0)
		return left;
	d->running = false;
	settle_now(f);
	return 0;
}

void delay_start(struct function *f, enum delay delay)
{
	guard(spinlock)(&lock);
	f->delays[delay].running = true;
	f->delays[delay].since = jiffies;
	settle_now(f);
}

bool delay_runs(struct function *f, enum delay delay)
{
	guard(spinlock)(&lock);
	return time_left(f, delay) > 0;
}

bool delay_wait(struct function *f, enum delay delay, int ms)
{
	unsigned long end = jiffies + msecs_to_jiffies(ms);

	while (delay_runs(f, delay)) {
		if (time_after(jiffies, end))
			return false;
		msleep(20);
	}
	return true;
}

void delay_schedule(struct function *f)
{
	long next = LONG_MAX;

	guard(spinlock)(&lock);
	for (int i = 0; i < DELAYS; i++) {
		long left = time_left(f, i);

		if (left && left < next)
			next = left;
	}
	if (next != LONG_MAX)
		queue_delayed_work(system_long_wq, &f->settle, next);
}

int call_begin(struct function *f, enum call call)
{
	guard(spinlock)(&lock);
	if (!f->calls[call].to_refuse)
		return 0;
	if (f->calls[call].to_refuse != HELD)
		f->calls[call].to_refuse--;
	return -f->calls[call].error;
}

int call_end(struct function *f, enum call call, int rc)
{
	guard(spinlock)(&lock);
	f->calls[call].made++;
	f->calls[call].refused += rc != 0;
	return rc;
}

static int set_delay(struct function *f, const char *name, int ms)
{
	int delay = match_string(delay_names, DELAYS, name);

	if (delay < 0 || ms < HELD)
		return -EINVAL;
	guard(spinlock)(&lock);
	time_left(f, delay);
	f->delays[delay].ms = ms;
	return 0;
}

static int set_refusal(struct function *f, const char *name, int error, int times)
{
	int call = match_string(call_names, CALLS, name);

	if (call < 0 || error <= 0 || error > MAX_ERRNO || times < HELD)
		return -EINVAL;
	guard(spinlock)(&lock);
	f->calls[call].error = error;
	f->calls[call].to_refuse = times;
	return 0;
}

static int set_state(struct function *f, const char *name, u64 value)
{
	int rc = 0;

	rtnl_lock();
	if (!strcmp(name, "unplugged"))
		f->unplugged = value;
	else if (!strcmp(name, "immovable"))
		f->immovable = value;
	else if (!strcmp(name, "efa") && personality == MLX5 && is_vf(f))
		f->wants_efa = value;
	else if (!strcmp(name, "guid"))
		f->vport.firmware = (struct guids){ value, value };
	else if (!strcmp(name, "resetting") && is_intel() && is_vf(f))
		ethernet_start_reset(f);
	else
		rc = -EINVAL;
	rtnl_unlock();
	return rc;
}

static const char *name_of(const struct function *f, char name[static IFNAMSIZ])
{
	snprintf(name, IFNAMSIZ, is_vf(f) ? "pf%dv%d" : "pf%d", f->port, f->index);
	return name;
}

static int obey(struct function *f, const char *verb, const char *name, s64 first, int second)
{
	if (!strcmp(verb, "delay"))
		return set_delay(f, name, first);
	if (!strcmp(verb, "refuse"))
		return set_refusal(f, name, first, second);
	return strcmp(verb, "set") ? -EINVAL : set_state(f, name, first);
}

static ssize_t write_command(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	char *line __free(kfree) = memdup_user_nul(text, min(size, PAGE_SIZE));
	char target[IFNAMSIZ], own[IFNAMSIZ], verb[8], name[32];
	int second = 0, rc = -ENODEV;
	s64 first;

	if (IS_ERR(line))
		return PTR_ERR(line);
	if (sscanf(line, "%15s %7s %31s %lld %d", target, verb, name, &first, &second) < 4)
		return -EINVAL;
	FOR_EACH_FUNCTION(f) {
		if (strcmp(target, "all") && strcmp(target, name_of(f, own)))
			continue;
		if ((rc = obey(f, verb, name, first, second)))
			break;
	}
	FOR_EACH_FUNCTION(f) {
		settle_now(f);
		flush_delayed_work(&f->settle);
	}
	return rc ?: size;
}

static int show_counts(struct seq_file *out, void *unused)
{
	char name[IFNAMSIZ];

	FOR_EACH_FUNCTION(f) {
		name_of(f, name);
		for (int i = 0; i < CALLS; i++) {
			seq_printf(out, "%s %s %d\n", name, call_names[i], f->calls[i].made);
			seq_printf(out, "%s refused_%s %d\n", name, call_names[i], f->calls[i].refused);
		}
		for (int i = 0; i < EVENTS; i++)
			seq_printf(out, "%s %s %d\n", name, event_names[i], atomic_read(&f->events[i]));
	}
	return 0;
}

static int open_counts(struct inode *inode, struct file *file)
{
	return single_open_size(file, show_counts, NULL, SZ_32K);
}

static const struct proc_ops control_ops = {
	.proc_open = open_counts,
	.proc_read = seq_read,
	.proc_write = write_command,
	.proc_release = single_release,
};

int control_start(void)
{
	FOR_EACH_FUNCTION(f) {
		f->delays[DELAY_RENAME].ms = HELD;
		f->delays[DELAY_RDMA].ms = is_intel() ? HELD : 0;
		f->delays[DELAY_LINK].ms = is_intel() && is_vf(f) ? 200 : 0;
		f->delays[DELAY_RESET].ms = 300;
	}
	return proc_create("imitation", 0600, NULL, &control_ops) ? 0 : -ENOMEM;
}

void control_stop(void)
{
	remove_proc_entry("imitation", NULL);
}
