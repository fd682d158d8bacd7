/* The text of /metrics. docs/metrics.md describes each family. */
#pragma once

#include <stdio.h>

#include "plugin/daemon/daemon.h"

/* Any thread. */
void scrape_print(FILE *out, const struct daemon *daemon);
