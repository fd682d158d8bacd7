/* The part of nic_restore() that the hook needs too. */
#pragma once

#include "nic/job.h"

/* Undoes all that the hook did, to the state after nic_apply(), and removes the note. */
int change_detach(struct job *job, struct error *err);
