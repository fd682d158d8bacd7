/* The link in the pod: getting it there, setting it up, and taking it away. */
#pragma once

#include "nic/job.h"

/* Fails if the pod has a link of the name that the config gives. */
int pod_link_check_name(const struct job *job, const struct netns *pod, struct error *err);

/* Moves the device's link, or makes a child of it. Either way the pod then has it under the job's tag. */
int pod_link_bring(const struct job *job, const struct netns *pod, struct error *err);

/* Adds to the note what pod_link_remove() needs, saves that, and gives the link all that its config says. */
int pod_link_configure(const struct job *job, const struct netns *pod, struct error *err);

/* The link that a CNI plugin has put in the pod. Fails in words if there is none. */
int pod_link_verify(const struct job *job, const struct netns *pod, json_t **ret, struct error *err);

/* The link that the note is about. -ENODEV: the pod does not have it. */
int pod_link_find(const struct job *job, const struct netns *pod, json_t **ret, struct error *err);

/* Moves it to the host under the tag, or deletes it if it is a child. Succeeds if it is not in the pod. */
int pod_link_remove(const struct job *job, const struct netns *pod, struct error *err);
