/* The fuzz targets. libFuzzer drives them (main.c), and tests/unit/test_fuzz_seeds.c replays their seeds. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct bytes {
	const char *data; /* with no NUL after it */
	size_t size;
};

/* Returns what the parser did: 0, or a negative errno with err filled. Aborts if a promise is broken. */
typedef int fuzz_fn(struct bytes input, struct error *err);

fuzz_fn fuzz_parameters, fuzz_node_config, fuzz_kubeconfig, fuzz_import, fuzz_record, fuzz_hook_state,
	fuzz_watch, fuzz_sysfs, fuzz_netlink, fuzz_runtime, fuzz_dhcp, fuzz_lldp, fuzz_lldpcli,
	fuzz_credential, fuzz_selector, fuzz_node_report, fuzz_path;

/* The target whose seeds are in tests/fuzz/seeds/<name>, or NULL. */
fuzz_fn *fuzz_find(const char *name);

/* Runs a target and checks that its error, if there is one, is a line of text. */
int fuzz_run(fuzz_fn *target, struct bytes input, struct error *err);

#define PROMISE(condition) ((condition) ? (void)0 : fuzz_broken(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fuzz_broken(const char *file, int line, const char *condition);

/* Whether it is UTF-8 with no control characters. */
bool fuzz_is_line(const char *text);

/* Takes from rest what comes before the next line of "%%", or all of it. */
struct bytes fuzz_part(struct bytes *rest);

/* Parses as the daemon parses the API server's replies, where a string may hold a NUL. */
int fuzz_json(struct bytes input, json_t **ret, struct error *err);

/* A folder that lasts until the process exits. */
const char *fuzz_scratch(void);

/* The netlink sockets of these programs are made up, and reach no kernel. Each part of script is the datagram
 * that answers the next request; an acknowledgement follows it. */
void fuzz_kernel_says(struct bytes script);
