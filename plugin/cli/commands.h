/* The commands. Each returns the exit status. */
#pragma once

#include "plugin/cli/options.h"

enum { EXIT_USAGE = 2 }; /* wrong usage or config; beside EXIT_SUCCESS and EXIT_FAILURE */

int command_run(const struct options *options);
int command_list(const struct options *options);
int command_topology(const struct options *options);
int command_claims(const struct options *options);
int command_release(const struct options *options);
int command_check(const struct options *options);
int command_qualify(const struct options *options);
int command_import(const struct options *options);
int command_status(const struct options *options);
int command_why(const struct options *options);

/* Prints "nicdra: <the error>" on stderr, and returns status. */
int command_fail(int status, const struct error *err);
