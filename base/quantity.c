#include "base/quantity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool quantity_parse(const char *text, long double *ret)
{
	static const char *const decimal[] = { "n", "u", "m", "", "k", "M", "G", "T", "P", "E" };
	static const char *const binary[] = { "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei" };
	const char *digits = text + (*text == '+' || *text == '-');
	const char *suffix = digits + strspn(digits, "0123456789.");
	int step = text_position(suffix, decimal, ARRAY_SIZE(decimal));
	int shift = text_position(suffix, binary, ARRAY_SIZE(binary));
	long long exponent = shift ? 0 : 3 * (step - 3);

	if (!shift && !text_equal(suffix, decimal[step]) &&
	    (!strchr("eE", *suffix) || text_to_int(suffix + 1, 10, -99, 99, &exponent) < 0))
		return false;

	/* One rounding, so that 0.1k equals 100. */
	AUTO_FREE char *plain = xasprintf("%.*se%lld", (int)(suffix - text), text, exponent);
	char *end;
	long double number = strtold(plain, &end) * (long double)(1ULL << (10 * shift));

	if (*end || !isfinite(number))
		return false;
	*ret = number;
	return true;
}
