#include "base/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define SUGGEST_MAX 40

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t edit_distance(const char *a, const char *b)
{
	size_t rows = strlen(a), columns = strlen(b);
	/* Between the first i letters of a and the first j of b. */
	size_t edits[SUGGEST_MAX][SUGGEST_MAX] = { 0 };

	if (rows >= SUGGEST_MAX || columns >= SUGGEST_MAX)
		return SIZE_MAX;
	for (size_t i = 0; i < SUGGEST_MAX; i++)
		edits[i][0] = edits[0][i] = i;
	for (size_t i = 1; i <= rows; i++) {
		for (size_t j = 1; j <= columns; j++) {
			size_t change = edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
			size_t add_or_drop = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;

			edits[i][j] = MIN(change, add_or_drop);
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				edits[i][j] = MIN(edits[i][j], edits[i - 2][j - 2] + 1);
		}
	}
	return edits[rows][columns];
}
