/* What a waiting pod's claims ask for, and which devices their selectors let through. */
#pragma once

#include "plugin/cel/cel.h"
#include "plugin/fleet/inquiry.h"

#define SIEVE_VALUES 16
#define WANTS_MAX 64
typedef uint64_t want_set; /* a bit for each of a demand's wants */
#define WANT_BIT(index) ((want_set)1 << (index))

/* One text, however many requests and classes have it. */
struct device_selector {
	struct cel_program *program; /* NULL if it cannot be read */
	struct error problem;        /* why not */
	/* For the device that is being matched: */
	uint64_t round;
	enum cel_verdict verdict;
	size_t stop; /* the term that decided it, unless it is true */
};

/* An operand of a selector's outermost &&, and what became of the devices that got as far as it. */
struct sieve {
	const struct cel_program *term;
	bool of_class;
	json_t *names;            /* the attributes that it reads */
	size_t stopped;           /* how many devices it turned away */
	struct string_set values; /* about SIEVE_VALUES of their "name = value" */
};

struct want_selector {
	struct device_selector *selector;
	bool of_class;
	size_t first_sieve;
};

/* A request, or one alternative of its firstAvailable. */
struct want {
	char *title;    /* request "rail0" of claim "net" */
	char *name;     /* "rail0", or "rail0/alternative" */
	size_t claim;   /* Wants of one claim have the same number, */
	size_t request; /* and so have those of one request. They follow each other. */
	const json_t *spec;
	const char *class_name;
	int64_t count;
	bool all, admin;
	bool foreign; /* It is for another driver's devices. */
	struct want_selector *selectors;
	size_t selector_count;
	struct sieve *sieves;
	size_t sieve_count;
	bool met_ours, met_foreign; /* whose devices it has matched, on any node */

	/* Of the devices on the nodes that the pod may use: */
	size_t matched, failed;
	size_t too_small; /* They pass its selectors, and lack the capacity that it asks for. */
	char *failure;    /* the first, with its device */
	const struct cel_program *fails; /* its term */
	char *doubt;                     /* why it is not known what it matches, or NULL */
};

struct constraint {
	const char *attribute, *claim_title;
	bool distinct;
	want_set wants;
};

struct demand {
	const char *driver;
	struct want *wants;
	size_t want_count;
	struct constraint *constraints;
	size_t constraint_count;
	json_t *classes;              /* by name, or NULL if they could not be read */
	json_t *extended;             /* a claim that stands for the pod's extended resources */
	struct string_set selectors;  /* a struct device_selector for each text */
	struct string_set attributes; /* the names that the driver's devices have shown */
	uint64_t round;
};

/* Of the claims that are not allocated yet. A want whose class is not known has a doubt. */
void demand_read(struct inquiry *inquiry, struct demand *ret);
void demand_clear(struct demand *demand);

struct sighting {
	const char *driver, *node;
	const json_t *device;
	bool counts; /* The pod may use its node. */
	bool is_free;
};

/* The wants that select a device. *ret_reserved gets those that would if it were not reserved. There must be
 * at most WANTS_MAX. */
want_set demand_match(struct demand *demand, const struct sighting *seen, want_set *ret_reserved);

/* Whether a want turns one of the driver's devices away, and only by terms about its link's speed, width or
 * switch. */
bool demand_misses_by_link(const struct demand *demand, const json_t *device);

/* Whether the want asks for the devices of that group by name. */
bool want_names_group(const struct demand *demand, const struct want *want, const char *group);

/* The value of an attribute with its domain, as CEL would write it. The caller frees it. NULL if it has none.
 */
char *attribute_text(const char *driver, const json_t *device, const char *name);

/* A quantity, or the "value" of a capacity or counter; 0 if it is neither. */
double quantity_amount(const json_t *quantity);
