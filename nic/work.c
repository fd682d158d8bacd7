#include "nic/work.h"

#include "nic/find_link.h"

#define LONGEST_PAUSE 100

static int take_turn(struct nic_work *work, nic_step *const *steps)
{
	int rc = 0;

	while (steps[work->step] && (rc = steps[work->step](work, &work->err)) == 0) {
		work->step++;
		work->repeated = false;
		work->since = work->sent = 0;
	}
	work->repeated = true;
	return rc > 0 ? 0 : rc;
}

struct nic_work *nic_work_all(struct nic_work *works, size_t count, nic_step *const *steps, bool all_or_none)
{
	struct nic_work *failed = NULL;
	msec_t pause = 0;
	bool waiting;

	for (size_t i = 0; i < count; i++)
		works[i].rc = -EINPROGRESS;
	do {
		waiting = false;
		for (struct nic_work *work = works; work < works + count; work++) {
			if (work->rc == -EINPROGRESS)
				work->rc = take_turn(work, steps);
			if (work->rc == -EINPROGRESS)
				waiting = true;
			else if (work->rc < 0 && all_or_none)
				return work;
		}
	} while (waiting &&
		 patience_pause(works->nic->patience, clock_backoff(&pause, POLL_INTERVAL, LONGEST_PAUSE)));

	for (struct nic_work *work = works; work < works + count; work++) {
		if (work->rc == -EINPROGRESS)
			work->rc = error_wrap(&work->err, -ETIMEDOUT, "gave up waiting");
		failed = work->rc < 0 ? work : failed;
	}
	return failed;
}

int nic_work_one(struct nic_work *work, nic_step *const *steps, struct error *err)
{
	if (nic_work_all(work, 1, steps, true))
		*err = work->err;
	return work->rc;
}

bool nic_work_may_wait(struct nic_work *work, msec_t limit)
{
	work->since = work->since ?: clock_now();
	return patience_is_left(work->nic->patience) && clock_until(work->since + limit) > 0;
}

int nic_work_find_link(struct nic_work *work, struct error *err)
{
	int rc = work->link.index && !work->repeated ? 0 : nic_find_link(work->nic, &work->link, err);

	if (rc < 0)
		work->link.index = 0;
	return rc == -ENODEV ? -EINPROGRESS : rc;
}
