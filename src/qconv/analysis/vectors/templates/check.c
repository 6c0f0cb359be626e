/* Checks the kernel against one case, and the case's hex files against its header. Written by qconv.
 * Build it with -DCASE=layer001 -Ilayer001, and run it in this folder. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "case.h"

static const struct qconv_case *const c = &CASE;

/* Returns 1, and shows the first difference, unless `found` equals the array. */
static int differs(const char *what, struct qconv_array expected, const int64_t *found)
{
    size_t wrong = 0, first = 0;
    for (size_t i = 0; i < expected.count; i++)
        if (found[i] != qconv_at(expected, i) && wrong++ == 0)
            first = i;
    if (wrong)
        printf("FAIL %s: %zu of %zu %s differ; first at %zu (channel %zu, sum %" PRId64 "): expected %" PRId64
               ", got %" PRId64 "\n", c->name, wrong, expected.count, what, first, first % c->output_channels,
               qconv_at(c->sums, first), qconv_at(expected, first), found[first]);
    return wrong > 0;
}

static int hex_differs(const char *name, struct qconv_array expected)
{
    static const int bits[] = {8, 8, 16, 16, 32, 64, 64}; /* by enum qconv_type */
    uint64_t word, mask = UINT64_MAX >> (64 - bits[expected.type]);
    size_t words = 0, equal = 0;
    char path[128];
    if (expected.count == 0)
        return 0;
    snprintf(path, sizeof path, "%s/%s.hex", c->name, name);
    FILE *file = fopen(path, "r");
    for (; file && fscanf(file, "%" SCNx64, &word) == 1; words++)
        equal += words < expected.count && word == ((uint64_t)qconv_at(expected, words) & mask);
    if (file)
        fclose(file);
    if (words == expected.count && equal == words)
        return 0;
    printf("FAIL %s: of its %zu words, %zu equal the %zu in case.h\n", path, words, equal, expected.count);
    return 1;
}

#define HEX_DIFFERS(array) hex_differs(#array, c->array)

int main(void)
{
    int64_t *found = calloc(c->sums.count, sizeof *found);
    if (!found) {
        perror(c->name);
        return 2;
    }
    qconv_sums(c, found);
    int failures = differs("sums", c->sums, found);
    /* The rescale starts from the expected sums, so that each stage is judged alone. */
    for (size_t i = 0; i < c->sums.count; i++)
        found[i] = qconv_rescale(c, (int)(i % c->output_channels), qconv_at(c->sums, i));
    failures += differs("outputs", c->output, found);
    free(found);

    failures += HEX_DIFFERS(input) + HEX_DIFFERS(weights) + HEX_DIFFERS(weight_offsets) + HEX_DIFFERS(bias);
    failures += HEX_DIFFERS(multipliers) + HEX_DIFFERS(shifts) + HEX_DIFFERS(real_multipliers);
    failures += HEX_DIFFERS(sums) + HEX_DIFFERS(output);
    if (!failures)
        printf("ok   %s: %zu sums and outputs  %s\n", c->name, c->sums.count, c->tensor);
    return failures > 0;
}
