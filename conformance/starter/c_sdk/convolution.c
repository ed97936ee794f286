/* Convolution and its transpose, as matrix products. For one sample and group, a tile of output
 * positions has a patch: a row for each input channel and tap, and a column for each position. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

#ifdef FP_FAST_FMA
#define MULTIPLY_ADD fma
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

enum { TILE = 16, ROWS_AT_ONCE = 8 };

typedef struct {
    /* Of one group. A filter makes one output channel, and has `depth` weights. */
    int64_t channels, filters, taps, depth;
    /* The sizes of an input plane and of an output plane, and the tiles that cover the second. */
    int64_t inputs, positions, tiles;
    /* By tile, tap and position: the input that is met, or -1 for the padding. */
    int64_t *met;
    /* One group of one sample, and one tile of it: the patch, and a row for each filter. */
    double *weights, *x, *y, *patch, *rows;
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
    p->weights = doubles(weight->size + x_size + y_size + (p->depth + p->filters) * TILE);
    if (!p->met || !p->weights) {
        release(p);
        return false;
    }
    p->x = p->weights + weight->size;
    p->y = p->x + x_size;
    p->patch = p->y + y_size;
    p->rows = p->patch + p->depth * TILE;
    int64_t *met = p->met;
    for (int64_t tile = 0; tile < p->tiles; tile++)
        for (int64_t tap = 0; tap < p->taps; tap++)
            for (int i = 0; i < TILE; i++)
                *met++ = input_met(x, weight, windows, y, tap, tile * TILE + i);
    return true;
}

static void fill_patch(const plan *p, int64_t tile) {
    for (int64_t tap = 0; tap < p->taps; tap++) {
        const int64_t *met = p->met + (tile * p->taps + tap) * TILE;
        bool is_run = met[0] >= 0;
        for (int i = 0; i < TILE; i++) is_run &= met[i] == met[0] + i;
        for (int64_t c = 0; c < p->channels; c++) {
            const double *restrict plane = p->x + c * p->inputs;
            double *restrict row = p->patch + (c * p->taps + tap) * TILE;
            if (is_run) memcpy(row, plane + met[0], TILE * sizeof *row);
            else for (int i = 0; i < TILE; i++) row[i] = met[i] < 0 ? 0 : plane[met[i]];
        }
    }
}

/* Windows overlap, so each adds to what the others have left. */
static void add_patch(const plan *p, int64_t tile, double *x) {
    const int64_t *met = p->met + tile * p->taps * TILE, count = p->taps * TILE;
    for (int64_t c = 0; c < p->channels; c++)
        for (int64_t i = 0; i < count; i++)
            if (met[i] >= 0) x[c * p->inputs + met[i]] += p->patch[c * count + i];
}

static void fill_rows(const plan *p, int64_t tile) {
    size_t size = (size_t)least(TILE, p->positions - tile * TILE) * sizeof(double);
    memset(p->rows, 0, (size_t)p->filters * TILE * sizeof(double));
    for (int64_t f = 0; f < p->filters; f++)
        memcpy(p->rows + f * TILE, p->y + f * p->positions + tile * TILE, size);
}

/* `product` is a (height, depth) matrix times `tile`, which is (depth, TILE). A few of the matrix's
 * rows share each row of the tile, and keep their sums in registers. */
static void multiply(const double *matrix, int64_t height, int64_t depth, const double *tile,
                     double *product) {
    for (int64_t first = 0; first < height; first += ROWS_AT_ONCE) {
        int64_t count = least(ROWS_AT_ONCE, height - first);
        double sums[ROWS_AT_ONCE][TILE] = {{0}};
        const double *rows[ROWS_AT_ONCE];
        for (int r = 0; r < ROWS_AT_ONCE; r++)
            rows[r] = matrix + (first + least(r, count - 1)) * depth;
        for (int64_t k = 0; k < depth; k++)
            for (int i = 0; i < TILE; i++)
                for (int r = 0; r < ROWS_AT_ONCE; r++)
                    sums[r][i] = MULTIPLY_ADD(rows[r][k], tile[k * TILE + i], sums[r][i]);
        memcpy(product + first * TILE, sums, (size_t)count * sizeof sums[0]);
    }
}

static void store_with_bias(const ofc_tensor *y, int64_t part, int64_t count, double *planes,
                            const ofc_tensor *bias) {
    int64_t size = plane_size(y);
    for (int64_t plane = part * count; plane < (part + 1) * count; plane++, planes += size) {
        double shift = load_one(bias, plane % y->shape[1], 0);
        for (int64_t i = 0; i < size; i++) planes[i] += shift;
        store_plane(y, plane, planes);
    }
}

ofc_status ofc_convolution(const ofc_tensor *x, const ofc_tensor *weight, const ofc_tensor *bias,
                           const ofc_window *windows, int64_t windows_count, int64_t groups,
                           const ofc_tensor *y) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, weight, windows, groups, y)) return OFC_OUT_OF_MEMORY;
    load(weight, 0, weight->size, p.weights);
    for (int64_t part = 0; part < x->shape[0] * groups; part++) {
        const double *weights = p.weights + part % groups * p.filters * p.depth;
        load(x, part * p.channels * p.inputs, p.channels * p.inputs, p.x);
        for (int64_t tile = 0; tile < p.tiles; tile++) {
            size_t size = (size_t)least(TILE, p.positions - tile * TILE) * sizeof(double);
            fill_patch(&p, tile);
            multiply(weights, p.filters, p.depth, p.patch, p.rows);
            for (int64_t f = 0; f < p.filters; f++)
                memcpy(p.y + f * p.positions + tile * TILE, p.rows + f * TILE, size);
        }
        store_with_bias(y, part, p.filters, p.y, bias);
    }
    release(&p);
    return OFC_OK;
}

/* So that each group's weights have a row for each input channel and tap. */
static void load_transposed(const plan *p, const ofc_tensor *weight) {
    for (int64_t row = 0; row < weight->size / p->filters; row++) {
        int64_t first = row / p->depth * p->filters * p->depth + row % p->depth;
        load_strided(weight, first, p->depth, p->filters, p->weights + row * p->filters);
    }
}

/* From `p->y` back to `p->x`, through the transposed weights of one group. */
static void spread(const plan *p, const double *weights) {
    memset(p->x, 0, (size_t)(p->channels * p->inputs) * sizeof *p->x);
    for (int64_t tile = 0; tile < p->tiles; tile++) {
        fill_rows(p, tile);
        multiply(weights, p->depth, p->filters, p->rows, p->patch);
        add_patch(p, tile, p->x);
    }
}

/* `p->y` holds dy. */
static void add_weight_gradients(const plan *p, double *dweights) {
    for (int64_t tile = 0; tile < p->tiles; tile++) {
        fill_patch(p, tile);
        fill_rows(p, tile);
        for (int64_t f = 0; f < p->filters; f++)
            for (int64_t k = 0; k < p->depth; k++) {
                double total = 0;
                for (int i = 0; i < TILE; i++)
                    total += p->rows[f * TILE + i] * p->patch[k * TILE + i];
                dweights[f * p->depth + k] += total;
            }
    }
}

ofc_status ofc_convolution_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                    const ofc_tensor *weight, const ofc_window *windows,
                                    int64_t windows_count, int64_t groups, const ofc_tensor *dx,
                                    const ofc_tensor *dweight, const ofc_tensor *dbias) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, weight, windows, groups, dy)) return OFC_OUT_OF_MEMORY;
    load_transposed(&p, weight);
    double *dweights = calloc((size_t)(weight->size + dy->shape[1]), sizeof *dweights);
    if (!dweights) {
        release(&p);
        return OFC_OUT_OF_MEMORY;
    }
    double *dbiases = dweights + weight->size;
    int64_t x_size = p.channels * p.inputs, y_size = p.filters * p.positions;

    for (int64_t part = 0; part < x->shape[0] * groups; part++) {
        int64_t first_filter = part % groups * p.filters;
        load(dy, part * y_size, y_size, p.y);
        spread(&p, p.weights + first_filter * p.depth);
        store(dx, part * x_size, x_size, p.x);
        if (dweight) {
            load(x, part * x_size, x_size, p.x);
            add_weight_gradients(&p, dweights + first_filter * p.depth);
        }
        for (int64_t f = 0; f < p.filters; f++)
            dbiases[first_filter + f] += sum(p.y + f * p.positions, p.positions);
    }
    if (dweight) store(dweight, 0, weight->size, dweights);
    if (dbias) store(dbias, 0, dbias->size, dbiases);
    free(dweights);
    release(&p);
    return OFC_OK;
}

/* The plan is that of the convolution from y to x. */
ofc_status ofc_transposed_convolution(const ofc_tensor *x, const ofc_tensor *weight,
                                      const ofc_tensor *bias, const ofc_window *windows,
                                      int64_t windows_count, int64_t groups,
                                      const int64_t *output_padding, int64_t output_padding_count,
                                      const ofc_tensor *y) {
    (void)windows_count, (void)output_padding, (void)output_padding_count;
    plan p;
    if (!prepare(&p, y, weight, windows, groups, x)) return OFC_OUT_OF_MEMORY;
    load_transposed(&p, weight);
    for (int64_t part = 0; part < x->shape[0] * groups; part++) {
        load(x, part * p.filters * p.positions, p.filters * p.positions, p.y);
        spread(&p, p.weights + part % groups * p.filters * p.depth);
        store_with_bias(y, part, p.channels, p.x, bias);
    }
    release(&p);
    return OFC_OK;
}
