/* CMOCKA_TEST_FILTER names the cases to run, with * and ? as wildcards. cmocka 1.1.5 does not read it. */
#include <stdlib.h>

#include "tests/unit/unit.h"

__attribute__((constructor)) static void filter_cases(void)
{
	cmocka_set_test_filter(getenv("CMOCKA_TEST_FILTER"));
}
