/* How many errors a port has counted in the last minute. */
#pragma once

#include "base/clock.h"
#include "sysfs/gauges.h"

#define ERROR_RATE_SECONDS 60

/* All zeros is a rate that has seen nothing. The indexes are those of port_counters. */
struct error_rate {
	struct error_counter {
		int64_t value;
		msec_t read_at; /* 0 if there is no value to compare with */
		uint32_t rises[ERROR_RATE_SECONDS];
	} counters[ERROR_COUNTERS];
	int64_t second; /* the last that rises has */
};

/* Takes in what gauge_counter() gave for each. A counter that has fallen was reset or has wrapped, and counts
 * on from there. */
void error_rate_add(struct error_rate *rate, const int64_t values[ERROR_COUNTERS], msec_t now);

/* The next values are not compared with the last ones. */
void error_rate_skip(struct error_rate *rate);

/* The sum over all counters, and the one that has the most of it. */
int64_t error_rate_sum(const struct error_rate *rate, const struct port_counter **ret_worst);

/* A counter that has reached its ceiling and so hides further errors, or NULL. */
const struct port_counter *error_rate_stuck(const struct error_rate *rate);
