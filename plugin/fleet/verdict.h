/* What `nicdra why` answers: a verdict, the evidence for it, and what to do. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/memory.h"
#include "plugin/fleet/terminal.h"

/* The command's exit statuses, beside those for an error and for wrong usage. */
enum verdict_status { STATUS_WELL = 0, STATUS_NICS = 3, STATUS_NOT_NICS = 4, STATUS_CANNOT_TELL = 5 };

/* ROW(constant, name, status). Scripts rely on the last two, and docs/why.md lists them. */
/* clang-format off */
#define VERDICTS(ROW) \
	ROW(CANNOT_TELL,        "CannotTell",        CANNOT_TELL) \
	ROW(WELL,               "AllWell",           WELL) \
	ROW(NO_NIC_CLAIMS,      "NoNicClaims",       NOT_NICS) \
	ROW(OTHER_CAUSE,        "OtherCause",        NOT_NICS) \
	ROW(STARTING,           "Starting",          NOT_NICS) \
	ROW(ENDED,              "Ended",             NOT_NICS) \
	ROW(CLAIM_MISSING,      "ClaimMissing",      NICS) \
	ROW(TEMPLATE_MISSING,   "TemplateMissing",   NICS) \
	ROW(CLASS_MISSING,      "ClassMissing",      NICS) \
	ROW(NO_MATCH,           "NoMatch",           NICS) \
	ROW(SELECTOR_FAILS,     "SelectorFails",     NICS) \
	ROW(TOO_FEW,            "TooFew",            NICS) \
	ROW(ALL_TAKEN,          "AllTaken",          NICS) \
	ROW(DEAD_RAIL,          "DeadRail",          NICS) \
	ROW(CLOSED,             "DevicesClosed",     NICS) \
	ROW(RESERVED_RAIL,      "ReservedRail",      NICS) \
	ROW(CONSTRAINT_UNMET,   "ConstraintUnmet",   NICS) \
	ROW(SCHEDULER_BYPASSED, "SchedulerBypassed", NICS) \
	ROW(NO_DAEMON,          "NoDaemon",          NICS) \
	ROW(POOL_FULL,          "PoolFull",          NICS) \
	ROW(SETTING_REFUSED,    "SettingRefused",    NICS) \
	ROW(PREPARE_FAILED,     "PrepareFailed",     NICS) \
	ROW(CLAIM_UNUSED,       "ClaimUnused",       NICS) \
	ROW(ATTACH_FAILED,      "AttachFailed",      NICS) \
	ROW(LINK_LOST,          "LinkLost",          NICS) \
	ROW(UNHEALTHY,          "Unhealthy",         NICS)
/* clang-format on */

enum why_verdict {
#define VERDICT_CONSTANT(constant, name, status) VERDICT_##constant,
	VERDICTS(VERDICT_CONSTANT)
};

const char *verdict_name(enum why_verdict verdict);
enum verdict_status verdict_status(enum why_verdict verdict);

/* Zero is an answer with no verdict yet. Every text that goes in becomes one line with no control characters.
 */
struct answer {
	enum why_verdict verdict;
	char *summary;               /* NULL until there is a verdict */
	json_t *evidence, *remedies; /* arrays of strings, or NULL */
};

void answer_clear(struct answer *answer);

/* Returns true, so that a check can end with it. */
bool answer_give(struct answer *answer, enum why_verdict verdict, const char *format, ...) PRINTF_LIKE(3, 4);

/* A line that is there already is left out. */
void answer_show(struct answer *answer, const char *format, ...) PRINTF_LIKE(2, 3);
void answer_advise(struct answer *answer, const char *format, ...) PRINTF_LIKE(2, 3);

#define FEW 5

/* The first few of many names, for a sentence. Zero is the empty list. */
struct few {
	char *names;
	size_t count;
	char *text;
};

void few_add(struct few *few, const char *name);
const char *few_text(struct few *few); /* "a, b, c, d, e and 7 more"; borrowed */
void few_clear(struct few *few);
