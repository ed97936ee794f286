/* Convolution, as matrix products. For one sample and group, a tile of output positions has a
 * patch: a row for each input channel and tap, and a column for each position. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

#ifdef FP_FAST_FMA
#define MULTIPLY_ADD fma
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

enum { TILE = 16, FILTERS_AT_ONCE = 8 };

typedef struct {
    /* Of one group. A filter makes one output channel, and has `depth` weights. */
    int64_t channels, filters, taps, depth;
    /* The sizes of an input plane and of an output plane, and the tiles that cover the second. */
    int64_t inputs, positions, tiles;
    /* By tile, tap and position: the input that is met, or -1 for the padding. */
    int64_t *met;
    double *weights, *x, *y, *patch;
} plan;

static int64_t input_met(const ofc_tensor *x, const ofc_tensor *weight, const ofc_window *windows,
                         const ofc_tensor *y, int64_t tap, int64_t position) {
    int64_t place = 0;
    for (int64_t axis = x->rank - 1; axis >= 2; axis--) {
        const ofc_window *window = &windows[axis - 2];
        int64_t i = position % y->shape[axis] * window->stride +
                    tap % weight->shape[axis] * window->dilation - window->before;
        if (i < 0 || i >= x->shape[axis]) return -1;
        place += i * x->strides[axis];
        position /= y->shape[axis];
        tap /= weight->shape[axis];
    }
    return position == 0 ? place : -1; /* The last tile may reach past the plane. */
}

static void release(plan *p) {
    free(p->met);
    free(p->weights);
}

static bool prepare(plan *p, const ofc_tensor *x, const ofc_tensor *weight,
                    const ofc_window *windows, int64_t groups, const ofc_tensor *y) {
    p->channels = weight->shape[1];
    p->filters = weight->shape[0] / groups;
    p->taps = plane_size(weight);
    p->depth = p->channels * p->taps;
    p->inputs = plane_size(x);
    p->positions = plane_size(y);
    p->tiles = (p->positions + TILE - 1) / TILE;
    p->met = malloc((size_t)(p->tiles * p->taps * TILE) * sizeof *p->met);
    int64_t x_size = p->channels * p->inputs, y_size = p->filters * p->positions;
    p->weights = doubles(weight->size + x_size + y_size + p->depth * TILE);
    if (!p->met || !p->weights) {
        release(p);
        return false;
    }
    p->x = p->weights + weight->size;
    p->y = p->x + x_size;
    p->patch = p->y + y_size;
    load(weight, 0, weight->size, p->weights);
    int64_t *met = p->met;
    for (int64_t tile = 0; tile < p->tiles; tile++)
        for (int64_t tap = 0; tap < p->taps; tap++)
            for (int i = 0; i < TILE; i++)
                *met++ = input_met(x, weight, windows, y, tap, tile * TILE + i);
    return true;
}

static void fill_patch(const plan *p, int64_t tile) {
    const int64_t *met = p->met + tile * p->taps * TILE, count = p->taps * TILE;
    for (int64_t c = 0; c < p->channels; c++) {
        const double *restrict plane = p->x + c * p->inputs;
        double *restrict rows = p->patch + c * count;
        for (int64_t i = 0; i < count; i++) rows[i] = met[i] < 0 ? 0 : plane[met[i]];
    }
}

/* A few filters share each row of the patch, and keep their sums in registers. */
static void apply_filters(const plan *p, const double *weights, int64_t first, int64_t tile) {
    int64_t count = least(FILTERS_AT_ONCE, p->filters - first);
    size_t size = (size_t)least(TILE, p->positions - tile * TILE) * sizeof(double);
    double sums[FILTERS_AT_ONCE][TILE] = {{0}};
    const double *filters[FILTERS_AT_ONCE];
    for (int f = 0; f < FILTERS_AT_ONCE; f++)
        filters[f] = weights + (first + least(f, count - 1)) * p->depth;
    for (int64_t k = 0; k < p->depth; k++)
        for (int i = 0; i < TILE; i++)
            for (int f = 0; f < FILTERS_AT_ONCE; f++)
                sums[f][i] = MULTIPLY_ADD(filters[f][k], p->patch[k * TILE + i], sums[f][i]);
    for (int f = 0; f < count; f++)
        memcpy(p->y + (first + f) * p->positions + tile * TILE, sums[f], size);
}

ofc_status ofc_convolution(const ofc_tensor *x, const ofc_tensor *weight, const ofc_tensor *bias,
                           const ofc_window *windows, int64_t windows_count, int64_t groups,
                           const ofc_tensor *y) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, weight, windows, groups, y)) return OFC_OUT_OF_MEMORY;
    for (int64_t part = 0; part < x->shape[0] * groups; part++) {
        int64_t first_filter = part % groups * p.filters;
        load(x, part * p.channels * p.inputs, p.channels * p.inputs, p.x);
        for (int64_t tile = 0; tile < p.tiles; tile++) {
            fill_patch(&p, tile);
            for (int64_t f = 0; f < p.filters; f += FILTERS_AT_ONCE)
                apply_filters(&p, p.weights + first_filter * p.depth, f, tile);
        }
        for (int64_t f = 0; f < p.filters; f++) {
            double shift = load_one(bias, first_filter + f, 0), *plane = p.y + f * p.positions;
            for (int64_t i = 0; i < p.positions; i++) plane[i] += shift;
            store_plane(y, part * p.filters + f, plane);
        }
    }
    release(&p);
    return OFC_OK;
}

/* Adds one tile's terms to the gradients of a group's inputs and weights. `p->y` holds dy. */
static inline void add_gradients(const plan *p, const double *weights, int64_t tile, double *dx,
                                 double *dweights) {
    int64_t count = least(TILE, p->positions - tile * TILE);
    for (int64_t k = 0; k < p->depth; k++) {
        double spread[TILE] = {0}, terms[TILE];
        for (int64_t f = 0; f < p->filters; f++) {
            const double *dy = p->y + f * p->positions + tile * TILE;
            for (int64_t i = 0; i < count; i++) {
                spread[i] += weights[f * p->depth + k] * dy[i];
                terms[i] = p->patch[k * TILE + i] * dy[i];
            }
            dweights[f * p->depth + k] += sum(terms, count);
        }
        const int64_t *met = p->met + (tile * p->taps + k % p->taps) * TILE;
        for (int64_t i = 0; i < count; i++)
            if (met[i] >= 0) dx[k / p->taps * p->inputs + met[i]] += spread[i];
    }
}

ofc_status ofc_convolution_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                    const ofc_tensor *weight, const ofc_window *windows,
                                    int64_t windows_count, int64_t groups, const ofc_tensor *dx,
                                    const ofc_tensor *dweight, const ofc_tensor *dbias) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, weight, windows, groups, dy)) return OFC_OUT_OF_MEMORY;
    int64_t samples = x->shape[0], x_size = p.channels * p.inputs, y_size = p.filters * p.positions;
    size_t room = (size_t)(weight->size + x_size + samples * dy->shape[1]);
    double *dweights = calloc(room, sizeof *dweights);
    if (!dweights) {
        release(&p);
        return OFC_OUT_OF_MEMORY;
    }
    double *slopes = dweights + weight->size, *plane_sums = slopes + x_size;

    for (int64_t part = 0; part < samples * groups; part++) {
        int64_t first_filter = part % groups * p.filters, first_weight = first_filter * p.depth;
        load(x, part * x_size, x_size, p.x);
        load(dy, part * y_size, y_size, p.y);
        memset(slopes, 0, (size_t)x_size * sizeof *slopes);
        for (int64_t tile = 0; tile < p.tiles; tile++) {
            fill_patch(&p, tile);
            add_gradients(&p, p.weights + first_weight, tile, slopes, dweights + first_weight);
        }
        store(dx, part * x_size, x_size, slopes);
        for (int64_t f = 0; f < p.filters; f++)
            plane_sums[(first_filter + f) * samples + part / groups] =
                sum(p.y + f * p.positions, p.positions);
    }
    if (dweight) store(dweight, 0, weight->size, dweights);
    for (int64_t f = 0; f < dy->shape[1]; f++)
        store_one(dbias, f, sum(plane_sums + f * samples, samples));
    free(dweights);
    release(&p);
    return OFC_OK;
}
