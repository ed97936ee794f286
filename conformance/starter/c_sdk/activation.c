/* ReLU and Hardswish, a chunk of elements at a time. */

#include "plain.h"

static inline ofc_status map(double function(double), const ofc_tensor *x, const ofc_tensor *y) {
    double values[CHUNK];
    for (int64_t first = 0; first < x->size; first += CHUNK) {
        int64_t count = least(CHUNK, x->size - first);
        load(x, first, count, values);
        for (int64_t i = 0; i < count; i++) values[i] = function(values[i]);
        store(y, first, count, values);
    }
    return OFC_OK;
}

static inline ofc_status map_pairs(double function(double, double), const ofc_tensor *dy,
                                   const ofc_tensor *x, const ofc_tensor *dx) {
    double slopes[CHUNK], values[CHUNK];
    for (int64_t first = 0; first < x->size; first += CHUNK) {
        int64_t count = least(CHUNK, x->size - first);
        load(dy, first, count, slopes);
        load(x, first, count, values);
        for (int64_t i = 0; i < count; i++) slopes[i] = function(slopes[i], values[i]);
        store(dx, first, count, slopes);
    }
    return OFC_OK;
}

static double relu(double x) { return x <= 0 ? 0 : x; }

ofc_status ofc_relu(const ofc_tensor *x, const ofc_tensor *y) {
    return map(relu, x, y);
}

static double relu_gradient(double dy, double y) { return y > 0 ? dy : 0; }

ofc_status ofc_relu_backward(const ofc_tensor *dy, const ofc_tensor *y, const ofc_tensor *dx) {
    return map_pairs(relu_gradient, dy, y, dx);
}

static double hardswish(double x) { return x <= -3 ? 0 : x < 3 ? x * (x + 3) / 6 : x; }

ofc_status ofc_hardswish(const ofc_tensor *x, const ofc_tensor *y) {
    return map(hardswish, x, y);
}

static double hardswish_gradient(double dy, double x) {
    return x <= -3 ? 0 : x < 3 ? dy * (x / 3 + 0.5) : dy;
}

ofc_status ofc_hardswish_backward(const ofc_tensor *dy, const ofc_tensor *x, const ofc_tensor *dx) {
    return map_pairs(hardswish_gradient, dy, x, dx);
}
