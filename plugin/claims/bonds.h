/* Which of a claim's devices form bonds. */
#pragma once

#include "state/record.h"

/* Brings each interface.bond into the form of settings/layers.h, or says why the devices make no bond. */
int bonds_assign(struct record *record, struct error *err);
