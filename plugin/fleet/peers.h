/* How a node differs from the others of its kind, with nothing to say what it should be.
 *
 * A node's shape is its labels' kind, and how many devices of which model each rail has. Nodes of one shape
 * are peers. A node of a rare shape joins a usual one of which it has most, since that is how a node with a
 * missing card looks; a shape that many nodes have is a kind of machine, and not a fault. */
#pragma once

#include "plugin/fleet/problems.h"

/* Adds what it finds to the problems, and is silent where those already have the cause. */
void peers_compare(const struct fleet_census *census, struct fleet_problems *problems);
