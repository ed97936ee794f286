/* Gathering and scattering along the middle one of three axes. */

#include <stdlib.h>
#include <string.h>

#include "plain.h"

static int64_t bytes_each(ofc_dtype dtype) {
    if (dtype & (OFC_FLOAT64 | OFC_INT64)) return 8;
    if (dtype & (OFC_FLOAT32 | OFC_INT32)) return 4;
    return dtype & (OFC_FLOAT16 | OFC_BFLOAT16) ? 2 : 1;
}

/* `listed` has an element for each index. Gives the place in `table` that its element at `place`
 * stands for, or -1 if that is out of range. */
static int64_t place_in(const ofc_tensor *table, const ofc_tensor *index, const ofc_tensor *listed,
                        int64_t place) {
    int64_t count = listed->shape[1], inner = listed->shape[2], width = index->shape[2];
    int64_t a = place / inner / count, m = place / inner % count, b = place % inner;
    int64_t n = index_at(index, (a % index->shape[0] * count + m) * width + b % width);
    return n < 0 || n >= table->shape[1] ? -1 : (a * table->shape[1] + n) * inner + b;
}

/* So many elements in a row share an index. */
static int64_t run_length(const ofc_tensor *x, const ofc_tensor *index) {
    return x->shape[2] / index->shape[2];
}

ofc_status ofc_gather(const ofc_tensor *x, const ofc_tensor *index, const ofc_tensor *y) {
    int64_t run = run_length(x, index), bytes = bytes_each(x->dtype);
    for (int64_t to = 0; to < y->size; to += run) {
        int64_t from = place_in(x, index, y, to);
        if (from < 0) return INDEX_OUT_OF_RANGE;
        memcpy((char *)address(y) + to * bytes, (char *)address(x) + from * bytes,
               (size_t)(run * bytes));
    }
    return OFC_OK;
}

/* Unsigned sums wrap round, and have the bits of signed ones. */
static void add_integer(const ofc_tensor *y, int64_t to, const ofc_tensor *x, int64_t from) {
    void *sums = address(y), *terms = address(x);
    switch (x->dtype) {
    case OFC_INT64: ((uint64_t *)sums)[to] += ((uint64_t *)terms)[from]; break;
    case OFC_INT32: ((uint32_t *)sums)[to] += ((uint32_t *)terms)[from]; break;
    case OFC_BOOL: ((uint8_t *)sums)[to] |= ((uint8_t *)terms)[from]; break;
    default: ((uint8_t *)sums)[to] += ((uint8_t *)terms)[from];
    }
}

ofc_status ofc_scatter_sum(const ofc_tensor *x, const ofc_tensor *index, int64_t length,
                           const ofc_tensor *y) {
    (void)length; /* It is y->shape[1]. */
    bool is_floating = x->dtype & (OFC_FLOAT16 | OFC_BFLOAT16 | OFC_FLOAT32 | OFC_FLOAT64);
    double *sums = is_floating ? calloc((size_t)y->size, sizeof *sums) : NULL;
    if (is_floating && !sums) return OFC_OUT_OF_MEMORY;
    memset(address(y), 0, (size_t)(y->size * bytes_each(y->dtype)));
    for (int64_t from = 0, run = run_length(x, index); from < x->size; from += run) {
        int64_t to = place_in(y, index, x, from);
        if (to < 0) {
            free(sums);
            return INDEX_OUT_OF_RANGE;
        }
        for (int64_t i = 0; i < run; i++) {
            if (is_floating)
                sums[to + i] += load_one(x, from + i, 0);
            else
                add_integer(y, to + i, x, from + i);
        }
    }
    if (is_floating) store(y, 0, y->size, sums);
    free(sums);
    return OFC_OK;
}
