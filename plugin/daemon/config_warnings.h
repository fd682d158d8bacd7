/* What a valid node config says that is probably not meant. The daemon logs it, and `nicdra check` reports
 * it. */
#pragma once

#include "plugin/config/node_config.h"

/* Words that follow "group NAME: ", or NULL. */
const char *config_warning_of(const struct group *group);

void config_warnings_log(const struct node_config *config);
