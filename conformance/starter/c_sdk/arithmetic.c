/* Functions of two tensors that broadcast, reductions along the middle axis, and matrix products.
 * Integers stay int64_t throughout, since a double cannot hold them all. */

#include "plain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_floating(const ofc_tensor *tensor) {
    return tensor->dtype & (OFC_FLOAT16 | OFC_BFLOAT16 | OFC_FLOAT32 | OFC_FLOAT64);
}

static size_t item_size(const ofc_tensor *tensor) {
    if (tensor->dtype & (OFC_FLOAT64 | OFC_INT64)) return 8;
    if (tensor->dtype & (OFC_FLOAT32 | OFC_INT32)) return 4;
    return is_floating(tensor) ? 2 : 1;
}

static int64_t load_integer(const ofc_tensor *tensor, int64_t at) {
    const void *data = address(tensor);
    switch (tensor->dtype) {
    case OFC_INT64: return ((const int64_t *)data)[at];
    case OFC_INT32: return ((const int32_t *)data)[at];
    case OFC_INT8: return ((const int8_t *)data)[at];
    default: return ((const uint8_t *)data)[at];
    }
}

static void store_integer(const ofc_tensor *tensor, int64_t at, int64_t value) {
    void *data = address(tensor);
    switch (tensor->dtype) {
    case OFC_INT64: ((int64_t *)data)[at] = value; break;
    case OFC_INT32: ((int32_t *)data)[at] = (int32_t)value; break;
    default: ((uint8_t *)data)[at] = (uint8_t)value;
    }
}

/* The place in `operand` of element `at` of `y`, to whose shape it broadcasts. */
static int64_t source(const ofc_tensor *operand, const ofc_tensor *y, int64_t at) {
    if (operand->size == y->size) return at;
    int64_t place = 0;
    for (int64_t own = operand->rank - 1, axis = y->rank - 1; own >= 0; own--, axis--) {
        if (operand->shape[own] > 1) place += at % y->shape[axis] * operand->strides[own];
        at /= y->shape[axis];
    }
    return place;
}

enum function {
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, MAXIMUM, MINIMUM,
    FLOOR_DIVIDE, TRUNC_DIVIDE, FMOD, POW, DIVIDE, XLOGY, FUNCTIONS
};

static const char *const NAMES[FUNCTIONS] = {
    "equal", "not_equal", "less", "less_equal", "maximum", "minimum",
    "floor_divide", "trunc_divide", "fmod", "pow", "divide", "xlogy",
};

static double of_floats(enum function function, double a, double b) {
    switch (function) {
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case LESS: return a < b;
    case LESS_EQUAL: return a <= b;
    case MAXIMUM: return a > b || isnan(a) ? a : b;
    case MINIMUM: return a < b || isnan(a) ? a : b;
    case FLOOR_DIVIDE: return floor(a / b);
    case TRUNC_DIVIDE: return trunc(a / b);
    case FMOD: return fmod(a, b);
    case POW: return pow(a, b);
    case DIVIDE: return a / b;
    default: return a == 0 ? 0 : a * log(b);
    }
}

/* Unsigned, so that an overflow wraps. */
static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    uint64_t power = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent /= 2, square *= square)
        if (exponent % 2) power *= square;
    return (int64_t)power;
}

static int64_t of_integers(enum function function, int64_t a, int64_t b) {
    switch (function) {
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case LESS: return a < b;
    case LESS_EQUAL: return a <= b;
    case MAXIMUM: return most(a, b);
    case MINIMUM: return least(a, b);
    case POW: return integer_power(a, b);
    default: break;
    }
    /* The processor traps on a divisor of 0, and on the least integer over -1. */
    if (b == 0 || b == -1) return function == FMOD ? 0 : (int64_t)((uint64_t)a * (uint64_t)b);
    if (function == FMOD) return a % b;
    return a / b - (function == FLOOR_DIVIDE && a % b && (a < 0) != (b < 0));
}

ofc_status ofc_binary(const ofc_tensor *x, const ofc_tensor *other, const char *name,
                      const ofc_tensor *y) {
    enum function function = EQUAL;
    while (strcmp(name, NAMES[function]))
        if (++function == FUNCTIONS) return OFC_UNSUPPORTED;
    for (int64_t at = 0; at < y->size; at++) {
        int64_t i = source(x, y, at), j = source(other, y, at);
        if (!is_floating(x)) {
            store_integer(y, at, of_integers(function, load_integer(x, i), load_integer(other, j)));
            continue;
        }
        double value = of_floats(function, load_one(x, i, 0), load_one(other, j, 0));
        if (y->dtype == OFC_BOOL)
            store_integer(y, at, value != 0);
        else
            store_one(y, at, value);
    }
    return OFC_OK;
}

static void copy_element(const ofc_tensor *to, int64_t at, const ofc_tensor *from, int64_t place) {
    size_t size = item_size(to);
    memcpy((char *)address(to) + (size_t)at * size, (char *)address(from) + (size_t)place * size,
           size);
}

ofc_status ofc_select(const ofc_tensor *x, const ofc_tensor *other, const ofc_tensor *condition,
                      const ofc_tensor *y) {
    for (int64_t at = 0; at < y->size; at++) {
        const ofc_tensor *chosen = load_integer(condition, source(condition, y, at)) ? x : other;
        copy_element(y, at, chosen, source(chosen, y, at));
    }
    return OFC_OK;
}

/* An element of a line. Its values are turned round where need be, so that the least is wanted. */
typedef struct {
    double real;
    int64_t integer, place;
} entry;

static int compare(const void *first, const void *second) {
    const entry *a = first, *b = second;
    if (!isnan(a->real) != !isnan(b->real)) return isnan(a->real) ? -1 : 1;
    if (a->real < b->real || a->integer < b->integer) return -1;
    if (a->real > b->real || a->integer > b->integer) return 1;
    return (a->place > b->place) - (a->place < b->place);
}

static void running_sums(const ofc_tensor *x, int64_t first, const ofc_tensor *y) {
    double real = 0;
    uint64_t integer = 0;
    for (int64_t i = 0, at = first; i < x->shape[1]; i++, at += x->shape[2]) {
        if (is_floating(x))
            store_one(y, at, real += load_one(x, at, 0));
        else
            store_integer(y, at, (int64_t)(integer += (uint64_t)load_integer(x, at)));
    }
}

/* Fills the first `count` of `line` with the most extreme elements, in order. */
static void rank(const ofc_tensor *x, int64_t first, bool largest, int64_t count, entry *line) {
    for (int64_t i = 0, at = first; i < x->shape[1]; i++, at += x->shape[2]) {
        double real = is_floating(x) ? load_one(x, at, 0) : 0;
        int64_t integer = is_floating(x) ? 0 : load_integer(x, at);
        entry next = {largest ? -real : real, largest ? ~integer : integer, i};
        if (count > 1)
            line[i] = next;
        else if (i == 0 || compare(&next, line) < 0)
            *line = next;
    }
    if (count > 1) qsort(line, (size_t)x->shape[1], sizeof *line, compare);
}

ofc_status ofc_reduce(const ofc_tensor *x, const char *function, int64_t count,
                      const ofc_tensor *y) {
    int64_t length = x->shape[1], inner = x->shape[2];
    bool sums = !strcmp(function, "cumsum"), places = !strncmp(function, "arg", 3);
    entry *line = malloc((size_t)(places && count > 1 ? length : 1) * sizeof *line);
    if (!line) return OFC_OUT_OF_MEMORY;
    for (int64_t n = 0; n < x->shape[0] * inner; n++) {
        int64_t first = n / inner * length * inner + n % inner;
        if (sums) {
            running_sums(x, first, y);
            continue;
        }
        rank(x, first, strstr(function, "max"), count, line);
        for (int64_t i = 0; i < count; i++) {
            int64_t at = (n / inner * count + i) * inner + n % inner;
            if (places)
                store_integer(y, at, line[i].place);
            else
                copy_element(y, at, x, first + line[i].place * inner);
        }
    }
    free(line);
    return OFC_OK;
}

typedef struct {
    const ofc_tensor *tensor;
    int64_t first, between_lines, step;
} lines;

/* The lines of one matrix along which the terms of a sum lie. */
static lines lines_of(const ofc_tensor *tensor, int64_t batch, bool are_rows) {
    int64_t width = tensor->shape[2];
    return (lines){tensor, batch * tensor->shape[1] * width, are_rows ? width : 1,
                   are_rows ? 1 : width};
}

static int64_t place_in(lines matrix, int64_t line, int64_t k) {
    return matrix.first + line * matrix.between_lines + k * matrix.step;
}

static uint64_t integer_dot(lines a, int64_t row, lines b, int64_t column, int64_t depth) {
    uint64_t total = 0;
    for (int64_t k = 0; k < depth; k++)
        total += (uint64_t)load_integer(a.tensor, place_in(a, row, k)) *
                 (uint64_t)load_integer(b.tensor, place_in(b, column, k));
    return total;
}

ofc_status ofc_matmul(const ofc_tensor *x, const ofc_tensor *other, const ofc_tensor *bias,
                      bool transpose_x, bool transpose_other, const ofc_tensor *y) {
    int64_t rows = y->shape[1], columns = y->shape[2], depth = x->shape[transpose_x ? 1 : 2];
    double *row = doubles((columns + 2) * depth);
    if (!row) return OFC_OUT_OF_MEMORY;
    double *terms = row + depth, *right = terms + depth;
    for (int64_t batch = 0, at = 0; batch < y->shape[0]; batch++) {
        lines a = lines_of(x, batch, !transpose_x), b = lines_of(other, batch, transpose_other);
        for (int64_t n = 0; n < columns && is_floating(x); n++)
            load_strided(other, place_in(b, n, 0), b.step, depth, right + n * depth);
        for (int64_t m = 0; m < rows; m++) {
            if (is_floating(x)) load_strided(x, place_in(a, m, 0), a.step, depth, row);
            for (int64_t n = 0; n < columns; n++, at++) {
                if (!is_floating(x)) {
                    uint64_t offset = bias ? (uint64_t)load_integer(bias, n) : 0;
                    store_integer(y, at, (int64_t)(offset + integer_dot(a, m, b, n, depth)));
                    continue;
                }
                for (int64_t k = 0; k < depth; k++) terms[k] = row[k] * right[n * depth + k];
                store_one(y, at, sum(terms, depth) + load_one(bias, n, 0));
            }
        }
    }
    free(row);
    return OFC_OK;
}
