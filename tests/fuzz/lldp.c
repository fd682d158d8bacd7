/* What a switch sends, as frames and as lldpcli reports it. */
#include <string.h>

#include "base/text.h"
#include "plugin/lldp/lldp_frame.h"
#include "plugin/lldp/lldp_table.h"
#include "plugin/lldp/lldpd.h"
#include "tests/fuzz/fuzz.h"

static void check_neighbour(const struct lldp_neighbour *neighbour)
{
	const char *texts[] = { neighbour->chassis_id, neighbour->port_id, neighbour->name, neighbour->port };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		AUTO_FREE char *attribute = lldp_text_shorten(texts[i]);

		PROMISE(*attribute && strlen(attribute) <= 64);
		PROMISE(fuzz_is_line(texts[i]) && fuzz_is_line(attribute));
	}
}

/* The first frame is the switch's, and the others may be a pod's. */
int fuzz_lldp(struct bytes input, struct error *err)
{
	struct lldp_hearing how = { .expected = "leaf*" };
	struct lldp_table table = { 0 };
	struct lldp_neighbour first = { 0 }, next;

	do {
		const struct bytes frame = fuzz_part(&input);
		AUTO_FREE uint8_t *exact = memcpy(xcalloc(frame.size, 1), frame.data, frame.size);
		int rc = lldp_frame_read(exact, frame.size, &next, err);

		if (rc < 0)
			return rc;
		check_neighbour(&next);
		lldp_table_hear(&table, &next, &how);
		first = how.doubted ? first : next;
		how.doubted = true;
	} while (input.size);

	if (first.ttl && lldp_neighbour_matches(&first, how.expected)) {
		lldp_table_expire(&table, (msec_t)first.ttl * 1000 - 1);

		const struct lldp_neighbour *chosen = lldp_table_switch(&table, how.expected);
		PROMISE(chosen && text_equal(chosen->name, first.name) &&
			text_equal(chosen->port, first.port));
	}
	return 0;
}

int fuzz_lldpcli(struct bytes input, struct error *err)
{
	AUTO(lldpd_answer_clear) struct lldpd_answer answer = { 0 };
	int rc = lldpd_answer_read(input.data, input.size, &answer, err);

	for (size_t i = 0; i < answer.count; i++)
		check_neighbour(&answer.sightings[i].neighbour);
	return rc;
}
