/* Padding, a row at a time. A row runs along the last axis. */

#include <stdlib.h>
#include <string.h>

#include "plain.h"

typedef enum { CONSTANT, REFLECT, REPLICATE } rule;

static rule rule_of(const char *mode) {
    return !strcmp(mode, "constant") ? CONSTANT : !strcmp(mode, "reflect") ? REFLECT : REPLICATE;
}

/* The input that stands at place i of an axis, or -1 for the constant. */
static int64_t source(int64_t i, int64_t length, rule how) {
    if (i >= 0 && i < length) return i;
    if (how == REFLECT) return i < 0 ? -i : 2 * (length - 1) - i;
    return how == CONSTANT ? -1 : i < 0 ? 0 : length - 1;
}

/* Where the row of x begins from which this row of y is made, or -1. */
static int64_t source_row(const ofc_tensor *x, const ofc_tensor *y, const ofc_margin *margins,
                          int64_t count, rule how, int64_t row) {
    int64_t start = 0, first = x->rank - count;
    for (int64_t axis = x->rank - 2; axis >= 0; row /= y->shape[axis--]) {
        int64_t before = axis < first ? 0 : margins[axis - first].before;
        int64_t i = source(row % y->shape[axis] - before, x->shape[axis], how);
        if (i < 0) return -1;
        start += i * x->strides[axis];
    }
    return start;
}

/* Puts `value` in `bytes` as an element of this tensor, and gives an element's size. */
static size_t encode(const ofc_tensor *like, double value, void *bytes) {
    ofc_tensor one = *like;
    one.memory = bytes;
    one.offset = 0;
    switch (like->dtype) {
    case OFC_BOOL:
    case OFC_UINT8:
    case OFC_INT8: return *(uint8_t *)bytes = (uint8_t)(int)value, 1;
    case OFC_INT64: return *(int64_t *)bytes = (int64_t)value, 8;
    case OFC_FLOAT64: return store_one(&one, 0, value), 8;
    case OFC_FLOAT16:
    case OFC_BFLOAT16: return store_one(&one, 0, value), 2;
    default: return store_one(&one, 0, value), 4;
    }
}

ofc_status ofc_pad(const ofc_tensor *x, const ofc_margin *margins, int64_t margins_count,
                   const char *mode, double value, const ofc_tensor *y) {
    int64_t length = x->shape[x->rank - 1], width = y->shape[y->rank - 1];
    union { int64_t integer; double wide; float narrow; uint16_t half; } fill;
    int64_t before = margins[margins_count - 1].before;
    size_t size = encode(y, value, &fill);
    rule how = rule_of(mode);
    for (int64_t row = 0; row < y->size / width; row++) {
        int64_t start = source_row(x, y, margins, margins_count, how, row);
        const char *from = (const char *)address(x) + most(start, 0) * size;
        char *to = (char *)address(y) + row * width * size;
        for (int64_t j = 0, count; j < width; j += count) {
            int64_t i = start < 0 ? -1 : source(j - before, length, how);
            count = i >= 0 && i == j - before ? least(length - i, width - j) : 1;
            memcpy(to + j * size, i < 0 ? (const char *)&fill : from + i * size, count * size);
        }
    }
    return OFC_OK;
}

ofc_status ofc_pad_backward(const ofc_tensor *dy, const int64_t *x_shape, int64_t x_shape_count,
                            const ofc_margin *margins, int64_t margins_count, const char *mode,
                            const ofc_tensor *dx) {
    (void)x_shape, (void)x_shape_count;
    int64_t length = dx->shape[dx->rank - 1], width = dy->shape[dy->rank - 1];
    int64_t before = margins[margins_count - 1].before;
    rule how = rule_of(mode);
    double *sums = calloc((size_t)(dx->size + width), sizeof *sums);
    if (!sums) return OFC_OUT_OF_MEMORY;
    double *terms = sums + dx->size;
    for (int64_t row = 0; row < dy->size / width; row++) {
        int64_t start = source_row(dx, dy, margins, margins_count, how, row);
        if (start < 0) continue;
        load(dy, row * width, width, terms);
        /* A run of copies of one input is added in pairs. */
        for (int64_t j = 0, end; j < width; j = end) {
            int64_t i = source(j - before, length, how);
            for (end = j + 1; end < width && source(end - before, length, how) == i;) end++;
            if (i >= 0) sums[start + i] += end - j > 1 ? sum(terms + j, end - j) : terms[j];
        }
    }
    store(dx, 0, dx->size, sums);
    free(sums);
    return OFC_OK;
}
