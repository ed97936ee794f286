/* Max and average pooling, a plane at a time. A plane of fewer than three axes gains axes of
 * length 1 in front. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

enum { AXES = 3 };

/* One window along one axis: `count` inputs from `first`, `step` apart, and `padded` taps. */
typedef struct {
    int64_t first, count, step, padded;
} span;

typedef struct {
    int64_t planes, inputs, outputs, lengths[AXES], counts[AXES];
    span *spans[AXES];
    /* A plane of each, and room for one window's values. */
    double *x, *y, *terms;
} plan;

static span span_of(const ofc_pool_window *w, int64_t length, int64_t j) {
    if (w->adaptive) {
        int64_t first = j * length / w->outputs;
        int64_t count = ((j + 1) * length + w->outputs - 1) / w->outputs - first;
        return (span){first, count, 1, count};
    }
    int64_t start = j * w->stride - w->padding, step = w->dilation;
    int64_t skipped = start < 0 ? (step - 1 - start) / step : 0;
    int64_t count = least(w->taps, (length - 1 - start) / step + 1) - skipped;
    return (span){start + skipped * step, count, step, least(w->taps, length + w->padding - start)};
}

static ofc_status release(plan *p, ofc_status status) {
    free(p->spans[0]);
    free(p->x);
    return status;
}

static bool prepare(plan *p, const ofc_tensor *x, const ofc_pool_window *windows,
                    const ofc_tensor *y) {
    static const ofc_pool_window whole = {.outputs = 1, .adaptive = true};
    p->planes = x->shape[0] * x->shape[1];
    p->inputs = plane_size(x);
    p->outputs = plane_size(y);
    p->spans[0] = malloc((size_t)(p->outputs + AXES) * sizeof(span));
    p->x = doubles(2 * p->inputs + p->outputs);
    if (!p->spans[0] || !p->x) return false;
    p->terms = p->x + p->inputs;
    p->y = p->terms + p->inputs;
    for (int axis = 0; axis < AXES; axis++) {
        int64_t own = x->rank - AXES + axis;
        const ofc_pool_window *window = own < 2 ? &whole : &windows[own - 2];
        p->lengths[axis] = own < 2 ? 1 : x->shape[own];
        p->counts[axis] = window->outputs;
        if (axis > 0) p->spans[axis] = p->spans[axis - 1] + p->counts[axis - 1];
        for (int64_t j = 0; j < window->outputs; j++)
            p->spans[axis][j] = span_of(window, p->lengths[axis], j);
    }
    return true;
}

/* Output j has the window d, h, w. */
#define EACH_WINDOW(p)                                                                             \
    for (const span *d = p.spans[0]; d < p.spans[0] + p.counts[0]; d++)                            \
        for (const span *h = p.spans[1]; h < p.spans[1] + p.counts[1]; h++)                        \
            for (const span *w = p.spans[2]; w < p.spans[2] + p.counts[2]; w++, j++)

/* The window's inputs in turn, each as its place `at` in the plane. */
#define EACH_INPUT(p)                                                                              \
    for (int64_t a = 0; a < d->count; a++)                                                         \
        for (int64_t b = 0; b < h->count; b++)                                                     \
            for (int64_t c = 0, at = ((d->first + a * d->step) * p.lengths[1] + h->first +         \
                                      b * h->step) * p.lengths[2] + w->first;                      \
                 c < w->count; c++, at += w->step)

/* A plane's first index, in either layout. */
static int64_t *first_index(const ofc_tensor *indices, int64_t plane) {
    int64_t channels = indices->shape[1];
    return (int64_t *)address(indices) + plane / channels * indices->strides[0] +
           plane % channels * indices->strides[1];
}

ofc_status ofc_max_pool(const ofc_tensor *x, const ofc_pool_window *windows, int64_t windows_count,
                        const ofc_tensor *y, const ofc_tensor *indices) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, windows, y)) return release(&p, OFC_OUT_OF_MEMORY);
    for (int64_t plane = 0; plane < p.planes; plane++) {
        int64_t j = 0, *found = first_index(indices, plane);
        load_plane(x, plane, p.x);
        EACH_WINDOW(p) {
            int64_t best = -1;
            EACH_INPUT(p) if (best < 0 || p.x[at] > p.x[best] || isnan(p.x[at])) best = at;
            p.y[j] = p.x[best];
            found[j * indices->strides[indices->rank - 1]] = best;
        }
        store_plane(y, plane, p.y);
    }
    return release(&p, OFC_OK);
}

ofc_status ofc_max_pool_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                 const ofc_tensor *indices, const ofc_pool_window *windows,
                                 int64_t windows_count, const ofc_tensor *dx) {
    (void)x, (void)windows_count;
    plan p;
    if (!prepare(&p, dx, windows, dy)) return release(&p, OFC_OUT_OF_MEMORY);
    for (int64_t plane = 0; plane < p.planes; plane++) {
        const int64_t *found = first_index(indices, plane);
        load_plane(dy, plane, p.y);
        memset(p.x, 0, (size_t)p.inputs * sizeof *p.x);
        for (int64_t j = 0; j < p.outputs; j++)
            p.x[found[j * indices->strides[indices->rank - 1]]] += p.y[j];
        store_plane(dx, plane, p.x);
    }
    return release(&p, OFC_OK);
}

static double divisor_of(const span *d, const span *h, const span *w, bool count_include_pad,
                         int64_t divisor) {
    if (divisor) return (double)divisor;
    if (count_include_pad) return (double)d->padded * (double)h->padded * (double)w->padded;
    return (double)(d->count * h->count * w->count);
}

ofc_status ofc_average_pool(const ofc_tensor *x, const ofc_pool_window *windows,
                            int64_t windows_count, bool count_include_pad, int64_t divisor,
                            const ofc_tensor *y) {
    (void)windows_count;
    plan p;
    if (!prepare(&p, x, windows, y)) return release(&p, OFC_OUT_OF_MEMORY);
    for (int64_t plane = 0; plane < p.planes; plane++) {
        int64_t j = 0;
        load_plane(x, plane, p.x);
        EACH_WINDOW(p) {
            int64_t count = 0;
            EACH_INPUT(p) p.terms[count++] = p.x[at];
            p.y[j] = sum(p.terms, count) / divisor_of(d, h, w, count_include_pad, divisor);
        }
        store_plane(y, plane, p.y);
    }
    return release(&p, OFC_OK);
}

ofc_status ofc_average_pool_backward(const ofc_tensor *dy, const int64_t *x_shape,
                                     int64_t x_shape_count, const ofc_pool_window *windows,
                                     int64_t windows_count, bool count_include_pad,
                                     int64_t divisor, const ofc_tensor *dx) {
    (void)x_shape, (void)x_shape_count, (void)windows_count;
    plan p;
    if (!prepare(&p, dx, windows, dy)) return release(&p, OFC_OUT_OF_MEMORY);
    for (int64_t plane = 0; plane < p.planes; plane++) {
        int64_t j = 0;
        load_plane(dy, plane, p.y);
        memset(p.x, 0, (size_t)p.inputs * sizeof *p.x);
        EACH_WINDOW(p) {
            double share = p.y[j] / divisor_of(d, h, w, count_include_pad, divisor);
            EACH_INPUT(p) p.x[at] += share;
        }
        store_plane(dx, plane, p.x);
    }
    return release(&p, OFC_OK);
}
