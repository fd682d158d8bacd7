#include "plugin/inventory/error_rate.h"

#include <sys/param.h>

#define WINDOW_MS ((msec_t)ERROR_RATE_SECONDS * 1000)

static void forget_old_rises(struct error_rate *rate, int64_t second)
{
	for (int64_t old = MAX(rate->second, second - ERROR_RATE_SECONDS) + 1; old <= second; old++) {
		for (size_t i = 0; i < ERROR_COUNTERS; i++)
			rate->counters[i].rises[old % ERROR_RATE_SECONDS] = 0;
	}
	rate->second = second;
}

/* Of a rise since a read that is older than the window, only the window's share counts. */
static int64_t rise_of(const struct error_counter *counter, int64_t value, msec_t now)
{
	if (!counter->read_at || value <= counter->value)
		return 0;
	return MIN(value - counter->value, UINT32_MAX) * WINDOW_MS / MAX(now - counter->read_at, WINDOW_MS);
}

void error_rate_add(struct error_rate *rate, const int64_t values[ERROR_COUNTERS], msec_t now)
{
	forget_old_rises(rate, now / 1000);
	for (size_t i = 0; i < ERROR_COUNTERS; i++) {
		struct error_counter *counter = &rate->counters[i];
		uint32_t *rise = &counter->rises[rate->second % ERROR_RATE_SECONDS];

		if (values[i] == COUNTER_UNREAD)
			continue;
		*rise = MIN(*rise + rise_of(counter, values[i], now), UINT32_MAX);
		counter->value = values[i];
		counter->read_at = values[i] == COUNTER_ABSENT ? 0 : now;
	}
}

void error_rate_skip(struct error_rate *rate)
{
	for (size_t i = 0; i < ERROR_COUNTERS; i++)
		rate->counters[i].read_at = 0;
}

int64_t error_rate_sum(const struct error_rate *rate, const struct port_counter **ret_worst)
{
	int64_t sum = 0, most = -1;

	for (size_t i = 0; i < ERROR_COUNTERS; i++) {
		int64_t own = 0;

		for (size_t second = 0; second < ERROR_RATE_SECONDS; second++)
			own += rate->counters[i].rises[second];
		if (own > most)
			*ret_worst = &port_counters[i];
		most = MAX(most, own);
		sum += own;
	}
	return sum;
}

const struct port_counter *error_rate_stuck(const struct error_rate *rate)
{
	for (size_t i = 0; i < ERROR_COUNTERS; i++) {
		if (port_counters[i].ceiling && rate->counters[i].value == port_counters[i].ceiling)
			return &port_counters[i];
	}
	return NULL;
}
