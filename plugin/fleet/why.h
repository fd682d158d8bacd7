/* `nicdra why`: the checks, each of which returns whether it has given the inquiry's answer a verdict. */
#pragma once

#include "plugin/fleet/fit.h"

/* Runs them all. There is a verdict afterwards. */
void why_answer(struct inquiry *inquiry);

/* why_waiting.c: a pod that has no node. */
bool why_waiting(struct inquiry *inquiry, struct demand *demand);

/* why_selectors.c: a request that no device matches, or whose selector fails on some. */
bool why_no_match(struct inquiry *inquiry, const struct demand *demand, const struct want *want);
bool why_selector_fails(struct inquiry *inquiry, const struct want *want);

/* why_unfit.c: the node that comes nearest to taking the pod, and still cannot. */
bool why_unfit(struct inquiry *inquiry, const struct demand *demand, const struct stock_node *node,
	       const struct fit *fit);

/* Shows one unhealthy device that keeps the pod from another node. */
void why_show_dead(struct answer *answer, const struct stock_node *node, const struct fit *fit);

/* why_placed.c: a pod that has a node. */
bool why_placed(struct inquiry *inquiry, const struct demand *demand);

/* why_prepare.c: the kubelet's Event about a prepare that failed. */
struct prepare_failure {
	const json_t *event;
	bool only_ours;           /* The pod has no other driver's devices. */
	const char *slices_since; /* when the oldest of the node's slices was made, or NULL */
};

bool why_prepare_failed(struct inquiry *inquiry, const struct prepare_failure *failure);

/* why_daemon.c */
enum daemon_pods { DAEMON_UNSEEN, DAEMON_DOWN, DAEMON_RUNS, DAEMON_RUNS_ANEW };

/* Looks for the daemon's pods on a node, and shows those that do not run. The last answer is for one that
 * has started after that time, which may be NULL. */
enum daemon_pods why_daemon_pods(struct inquiry *inquiry, const char *node, const char *time);

/* A node that the pod may use, which has no slices and a daemon's pod that does not run; or NULL. */
const char *why_find_daemon_down(struct inquiry *inquiry, const struct stock *stock);
void why_advise_daemon(struct inquiry *inquiry, const char *node);
