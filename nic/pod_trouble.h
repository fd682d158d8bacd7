/* What has become of a device since the hook gave it to a pod. Looking changes nothing. */
#pragma once

#include "base/clock.h"
#include "state/record.h"

/* The gravest first. */
enum pod_trouble_kind {
	TROUBLE_LOST,     /* The device, its link, or the bond or a VLAN on that has gone. */
	TROUBLE_UNBONDED, /* Its link has left its bond. */
	TROUBLE_DOWN,
	TROUBLE_NO_CARRIER,
	TROUBLE_KINDS
};

struct pod_trouble {
	char *text; /* NULL if there is none. It has the claimed names, whatever the links are called now. */
	enum pod_trouble_kind kind;
	bool of_device; /* It is the device's and not the pod's, and the host cannot see it. */
	bool in_hook;   /* The hook is waiting for the link, so nothing can be said yet. */
	bool has_link;  /* The link was there to look at. */
	msec_t excused; /* for how much longer a link that has never had a carrier may be without */
};

/* For a record of this boot. Without the claim's lock, the answer may show the hook's work half done. */
int pod_trouble_read(const struct record *record, const struct record_device *device, struct pod_trouble *ret,
		     struct error *err);
void pod_trouble_clear(struct pod_trouble *trouble);

/* Whether a pod gets a link of the device. */
bool pod_trouble_follows_link(const struct record_device *device);
