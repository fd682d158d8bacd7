/* How the PFs were before this boot's daemons set them up. A reboot undoes all of that by itself.
 *
 * The value is {"<id>": {"takeFromHost": true, "<setting>": {"found": 1500, "set": [9000]}}}. Whoever reads
 * and saves it holds LOCK_VF_COUNT. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* All but the first belong to one of the PF's links, which is given by its place among them. */
enum pf_setting { PF_VF_COUNT, PF_MTU, PF_UP };

int pf_originals_load(const char *state_dir, json_t **ret, struct error *err);
int pf_originals_save(const char *state_dir, json_t *pfs, struct error *err);

/* Notes in a PF's entry that a setting is about to change. The first value that was found stays. */
void pf_original_note(json_t *entry, enum pf_setting setting, size_t link, int now, int next);

/* The value to go back to. -1 if it has that, or has one that somebody else gave it. */
int pf_original_due(const json_t *entry, enum pf_setting setting, size_t link, int now);
