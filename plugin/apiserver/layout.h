/* Decides which device goes in which slice, and under which generation. It sends nothing.
 *
 * A device stays in the slice that it is in, so that a small change is one write, and a restart is none.
 * The scheduler uses only a pool's highest generation, and only once that is complete, so a new generation
 * means a pause. There is one only if the number of slices changes, or if something moves between slices,
 * which within a generation would show it twice or not at all. */
#pragma once

#include "plugin/apiserver/slice.h"

struct planned_slice {
	struct slice_content content;
	const struct slice *current; /* the one that it replaces; NULL if it is to be created */
	bool differs;                /* from that in its content */
};

/* The current slices that it does not mention are to be deleted, after the writes. */
struct layout {
	struct planned_slice *slices;
	size_t count;
	int64_t generation;
};

/* Borrows from offers and current. The caller frees the result's slices. With no offers there are none,
 * unless the node needs one for its report. */
struct layout layout_make(const struct slice_form *form, const struct offer *offers, size_t offer_count,
			  const struct slice *current, size_t current_count, bool has_report);
