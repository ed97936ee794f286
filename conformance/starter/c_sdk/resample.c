/* Resampling of (N, C, *spatial), one axis after another. Each axis is a sparse matrix, and its
 * gradient is that matrix's transpose.
 *
 * The work is done a block at a time. A block is (*spatial, depth): one plane, or in channels-last
 * a few that lie side by side. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

enum { MOST_AXES = 3, MOST_DEPTH = 16, SHORT_SUM = 8 };

typedef struct {
    int64_t output, input;
    double weight;
} tap;

/* Output j has the taps from starts[j] up to starts[j + 1]. */
typedef struct {
    int64_t inputs, outputs, *starts;
    tap *taps;
} matrix;

static bool has_mode(const ofc_axis *axis, const char *mode) {
    return strcmp(axis->mode, mode) == 0;
}

static double cubic_weight(double d) {
    return d <= 1 ? (d - 1) * (1.25 * d * d - d - 1) : -0.75 * (d - 1) * (d - 2) * (d - 2);
}

/* Writes the taps of output j, and returns how many it has. */
static int64_t taps_of(const ofc_axis *axis, int64_t j, tap *taps) {
    int64_t source = axis->source, target = axis->target, first = j * source / target, count = 0;
    double step = axis->scale ? 1 / *axis->scale : (double)source / target;
    double position = (j + 0.5) * step - 0.5;
    if (axis->align_corners) position = (double)(j * (source - 1)) / most(target - 1, 1);

    if (has_mode(axis, "nearest")) {
        taps[count++] = (tap){j, axis->scale ? (int64_t)(float)(j * step) : first, 1};
    } else if (has_mode(axis, "area")) {
        int64_t end = ((j + 1) * source + target - 1) / target;
        for (int64_t i = first; i < end; i++) taps[count++] = (tap){j, i, 1.0 / (end - first)};
    } else if (has_mode(axis, "linear")) {
        position = fmax(position, 0);
        for (int64_t i = (int64_t)position; count < 2; i++)
            taps[count++] = (tap){j, i, 1 - fabs(position - i)};
    } else {
        for (int64_t i = (int64_t)floor(position) - 1; count < 4; i++)
            taps[count++] = (tap){j, i, cubic_weight(fabs(position - i))};
    }
    for (int64_t k = 0; k < count; k++) taps[k].input = most(0, least(taps[k].input, source - 1));
    return count;
}

static int by_output(const void *left, const void *right) {
    const tap *a = left, *b = right;
    int64_t order = a->output != b->output ? a->output - b->output : a->input - b->input;
    return (order > 0) - (order < 0);
}

/* If this fails, the caller still frees the matrix's two arrays. */
static bool build(const ofc_axis *axis, bool is_transposed, matrix *m) {
    m->inputs = is_transposed ? axis->target : axis->source;
    m->outputs = is_transposed ? axis->source : axis->target;
    m->starts = calloc((size_t)m->outputs + 1, sizeof *m->starts);
    m->taps = malloc((size_t)(axis->source + 4 * axis->target) * sizeof *m->taps);
    if (!m->starts || !m->taps) return false;

    int64_t count = 0;
    for (int64_t j = 0; j < axis->target; j++) count += taps_of(axis, j, m->taps + count);
    if (is_transposed) {
        for (tap *t = m->taps; t < m->taps + count; t++) *t = (tap){t->input, t->output, t->weight};
        qsort(m->taps, (size_t)count, sizeof *m->taps, by_output);
    }
    for (int64_t k = 0; k < count; k++) m->starts[m->taps[k].output + 1]++;
    for (int64_t j = 0; j < m->outputs; j++) m->starts[j + 1] += m->starts[j];
    return true;
}

/* A sum starts from its first term, and not from 0, so that nearest keeps the sign of -0.0. */
static inline double short_sum(const tap *taps, int64_t count, const double *x, int64_t step) {
    double total = count ? taps[0].weight * x[taps[0].input * step] : 0;
    for (int64_t k = 1; k < count; k++) total += taps[k].weight * x[taps[k].input * step];
    return total;
}

/* By halves, since one running sum would drift. */
static double long_sum(const tap *taps, int64_t count, const double *x, int64_t step) {
    if (count <= SHORT_SUM) return short_sum(taps, count, x, step);
    int64_t half = count / 2;
    return long_sum(taps, half, x, step) + long_sum(taps + half, count - half, x, step);
}

/* From x of (inputs, inner) to y of (outputs, inner). */
static void multiply(const matrix *m, int64_t inner, const double *restrict x, double *restrict y) {
    for (int64_t j = 0; j < m->outputs; j++, y += inner) {
        const tap *taps = m->taps + m->starts[j];
        int64_t count = m->starts[j + 1] - m->starts[j];
        if (count == 0 || count > SHORT_SUM) {
            for (int64_t i = 0; i < inner; i++) y[i] = long_sum(taps, count, x + i, inner);
        } else if (inner == 1) {
            *y = short_sum(taps, count, x, 1);
        } else {
            /* The same sums, a whole row at a time. */
            for (int64_t i = 0; i < inner; i++) y[i] = taps->weight * x[taps->input * inner + i];
            for (const tap *t = taps + 1; t < taps + count; t++)
                for (int64_t i = 0; i < inner; i++) y[i] += t->weight * x[t->input * inner + i];
        }
    }
}

/* Returns whichever of the two buffers has the result. Axes that shrink go first, so that no step
 * outgrows both ends. The last axis is the slowest, so it goes when the block is smallest. */
static double *resample_block(const matrix *matrices, int rank, int64_t depth, double *values,
                              double *spare) {
    int64_t lengths[MOST_AXES];
    for (int axis = 0; axis < rank; axis++) lengths[axis] = matrices[axis].inputs;
    for (int turn = 0; turn < 2 * rank; turn++) {
        int axis = turn < rank ? turn : 2 * rank - 1 - turn;
        const matrix *m = &matrices[axis];
        if ((m->outputs < m->inputs) != (turn < rank)) continue;
        int64_t outer = 1, inner = depth;
        for (int other = 0; other < axis; other++) outer *= lengths[other];
        for (int other = axis + 1; other < rank; other++) inner *= lengths[other];
        for (int64_t i = 0; i < outer; i++)
            multiply(m, inner, values + i * m->inputs * inner, spare + i * m->outputs * inner);
        lengths[axis] = m->outputs;
        double *result = spare;
        spare = values;
        values = result;
    }
    return values;
}

/* Integers are added with weights of 1, and divided once: three thirds of 1 could truncate to 0. */
static void divide_by_windows(const matrix *matrices, int rank, int64_t depth, double *sums,
                              int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t window = 1, rest = i / depth;
        for (int axis = rank - 1; axis >= 0; rest /= matrices[axis--].outputs) {
            const int64_t *start = matrices[axis].starts + rest % matrices[axis].outputs;
            window *= start[1] - start[0];
        }
        sums[i] /= window;
    }
}

static void load_block(const ofc_tensor *x, int64_t n, int64_t c, int64_t depth, double *values) {
    if (depth == 1) load_plane(x, n * x->shape[1] + c, values);
    for (int64_t i = 0, pixels = plane_size(x); depth > 1 && i < pixels; i++)
        load(x, (n * pixels + i) * x->shape[1] + c, depth, values + i * depth);
}

static void store_block(const ofc_tensor *y, int64_t n, int64_t c, int64_t depth, double *values) {
    if (depth == 1) store_plane(y, n * y->shape[1] + c, values);
    for (int64_t i = 0, pixels = plane_size(y); depth > 1 && i < pixels; i++)
        store(y, (n * pixels + i) * y->shape[1] + c, depth, values + i * depth);
}

static ofc_status resample(const ofc_tensor *x, const ofc_axis *axes, bool is_transposed,
                           const ofc_tensor *y) {
    int rank = (int)x->rank - 2;
    int64_t channels = x->shape[1], full_depth = x->channels_last ? least(channels, MOST_DEPTH) : 1;
    int64_t room = most(plane_size(x), plane_size(y)) * full_depth;
    matrix matrices[MOST_AXES] = {{0}};
    double *buffers = doubles(2 * room);
    bool is_ready = buffers != NULL, is_integer = x->dtype == OFC_INT32;
    for (int axis = 0; is_ready && axis < rank; axis++) {
        matrix *m = &matrices[axis];
        is_ready = build(&axes[axis], is_transposed, m);
        if (is_ready && is_integer)
            for (int64_t k = 0; k < m->starts[m->outputs]; k++) m->taps[k].weight = 1;
    }
    for (int64_t n = 0; is_ready && n < x->shape[0]; n++) {
        for (int64_t c = 0; c < channels; c += full_depth) {
            int64_t depth = least(full_depth, channels - c);
            load_block(x, n, c, depth, buffers);
            double *result = resample_block(matrices, rank, depth, buffers, buffers + room);
            if (is_integer) divide_by_windows(matrices, rank, depth, result, plane_size(y) * depth);
            store_block(y, n, c, depth, result);
        }
    }
    for (int axis = 0; axis < rank; axis++) {
        free(matrices[axis].starts);
        free(matrices[axis].taps);
    }
    free(buffers);
    return is_ready ? OFC_OK : OFC_OUT_OF_MEMORY;
}

ofc_status ofc_resample_forward(const ofc_tensor *x, const ofc_axis *axes, int64_t axes_count,
                                const ofc_tensor *y) {
    return axes_count > MOST_AXES ? OFC_UNSUPPORTED : resample(x, axes, false, y);
}

ofc_status ofc_resample_backward(const ofc_tensor *dy, const ofc_axis *axes, int64_t axes_count,
                                 const ofc_tensor *dx) {
    return axes_count > MOST_AXES ? OFC_UNSUPPORTED : resample(dy, axes, true, dx);
}
