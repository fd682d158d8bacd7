/* libFuzzer's way in. FUZZ_TARGET names the target. */
#include <stdint.h>
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static fuzz_fn *target;
	struct error err;

	if (!target) {
		memory_init();
		json_object_seed(1);
		target = fuzz_find(getenv("FUZZ_TARGET"));
		PROMISE(target);
	}
	fuzz_run(target, (struct bytes){ (const char *)data, size }, &err);
	return 0;
}
