/* The activations, softmax and the plain functions. Elements go a chunk at a time. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

static const double ROOT_PI = 1.7724538509055160273, ROOT_2 = 1.4142135623730950488;
static const double SELU_ALPHA = 1.6732632423543772, SELU_SCALE = 1.0507009873554805;
static const double GELU_SCALE = 1.5957691216057307118, GELU_CUBIC = 0.044715, QUICK = 1.702;

/* A function of x, alpha and beta. */
typedef double curve(double x, double a, double b);

/* y = f(x), times dy if that is given. */
static inline ofc_status map(curve *f, double a, double b, const ofc_tensor *dy,
                             const ofc_tensor *x, const ofc_tensor *y) {
    double values[CHUNK], factors[CHUNK];
    for (int64_t first = 0; first < x->size; first += CHUNK) {
        int64_t count = least(CHUNK, x->size - first);
        load(x, first, count, values);
        for (int64_t i = 0; i < count; i++) values[i] = f(values[i], a, b);
        if (dy) {
            load(dy, first, count, factors);
            for (int64_t i = 0; i < count; i++) values[i] = values[i] ? values[i] * factors[i] : 0;
        }
        store(y, first, count, values);
    }
    return OFC_OK;
}

static double clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static double square(double x) { return x * x; }
static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double bell(double x) { return logistic(x) * logistic(-x); }
static double ramp(double x) { return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x)); }
static double normal(double x) { return erfc(-x / ROOT_2) / 2; }
static double cubic(double x) { return GELU_SCALE * x * (1 + GELU_CUBIC * x * x); }

#define CURVE(name, expression)                          \
    static double name(double x, double a, double b) {   \
        (void)x, (void)a, (void)b;                       \
        return expression;                               \
    }

CURVE(rectified, x <= 0 ? 0 : x)
CURVE(is_positive, x > 0)

ofc_status ofc_relu(const ofc_tensor *x, const ofc_tensor *y) {
    return map(rectified, 0, 0, NULL, x, y);
}

ofc_status ofc_relu_backward(const ofc_tensor *dy, const ofc_tensor *y, const ofc_tensor *dx) {
    return map(is_positive, 0, 0, dy, y, dx);
}

/* Each has its name, its value and its derivative. */
#define ACTIVATIONS(X)                                                                            \
    X(leaky_relu, x > 0 ? x : a * x, x > 0 ? 1 : a)                                               \
    X(square_relu, x <= 0 ? 0 : x * x, x <= 0 ? 0 : 2 * x)                                        \
    X(threshold, x <= a ? b : x, x > a)                                                           \
    X(hardtanh, clip(x, a, b), a < x && x < b)                                                    \
    X(hardshrink, fabs(x) <= a ? 0 : x, fabs(x) > a)                                              \
    X(softshrink, x - clip(x, -a, a), fabs(x) > a)                                                \
    X(hardsigmoid, clip(x / 6 + 0.5, 0, 1), fabs(x) < 3 ? 1.0 / 6 : 0)                            \
    X(hardswish, x <= -3 ? 0 : x < 3 ? x * (x + 3) / 6 : x, x <= -3 ? 0 : x < 3 ? x / 3 + 0.5 : 1) \
    X(elu, x > 0 ? x : a * expm1(x), x > 0 ? 1 : a * exp(x))                                      \
    X(celu, x > 0 ? x : a * expm1(x / a), x > 0 ? 1 : exp(x / a))                                 \
    X(selu, SELU_SCALE * (x > 0 ? x : SELU_ALPHA * expm1(x)),                                     \
      SELU_SCALE * (x > 0 ? 1 : SELU_ALPHA * exp(x)))                                             \
    X(sigmoid, logistic(x), bell(x))                                                              \
    X(tanh, tanh(x), 1 / square(cosh(x)))                                                         \
    X(softsign, x / (1 + fabs(x)), 1 / square(1 + fabs(x)))                                       \
    X(softplus, a * x > b ? x : ramp(a * x) / a, a * x > b ? 1 : logistic(a * x))                 \
    X(logsigmoid, -ramp(-x), logistic(-x))                                                        \
    X(silu, x * logistic(x), logistic(x) + x * bell(x))                                           \
    X(quick_gelu, x * logistic(QUICK * x), logistic(QUICK * x) + QUICK * x * bell(QUICK * x))     \
    X(gelu, x * normal(x), normal(x) + x * exp(-x * x / 2) / (ROOT_2 * ROOT_PI))                  \
    X(gelu_tanh, x * logistic(cubic(x)),                                                          \
      logistic(cubic(x)) + GELU_SCALE * x * (1 + 3 * GELU_CUBIC * x * x) * bell(cubic(x)))        \
    X(mish, x * tanh(ramp(x)), tanh(ramp(x)) + x * logistic(x) / square(cosh(ramp(x))))

#define DEFINE(name, value, slope) CURVE(name##_value, value) CURVE(name##_slope, slope)
ACTIVATIONS(DEFINE)

ofc_status ofc_activation(const ofc_tensor *x, const char *function, double alpha, double beta,
                          const ofc_tensor *y) {
#define FORWARD(name, ...) \
    if (strcmp(function, #name) == 0) return map(name##_value, alpha, beta, NULL, x, y);
    ACTIVATIONS(FORWARD)
    return OFC_UNSUPPORTED;
}

ofc_status ofc_activation_backward(const ofc_tensor *dy, const ofc_tensor *x, const char *function,
                                   double alpha, double beta, const ofc_tensor *dx) {
#define BACKWARD(name, ...) \
    if (strcmp(function, #name) == 0) return map(name##_slope, alpha, beta, dy, x, dx);
    ACTIVATIONS(BACKWARD)
    return OFC_UNSUPPORTED;
}

/* Newton's method, from a first guess that is right near 0 and in its growth towards 1. */
static double inverse_erf(double x) {
    double size = fabs(x), y = sqrt(-log1p(-size * size)) * ROOT_PI / 2;
    for (int step = 0; step < 32 && size < 1; step++) {
        double excess = size < 0.5 ? erf(y) - size : (1 - size) - erfc(y);
        double change = excess * exp(y * y) * ROOT_PI / 2;
        y -= change;
        if (fabs(change) <= 1e-10 * y) break;
    }
    return copysign(y, x);
}

#define PLAIN_FUNCTIONS(X)                                                                     \
    X(exp, exp(x)) X(expm1, expm1(x)) X(log, log(x)) X(log1p, log1p(x)) X(log2, log2(x))       \
    X(sqrt, sqrt(x)) X(rsqrt, 1 / sqrt(x)) X(abs, fabs(x)) X(sign, (x > 0) - (x < 0))          \
    X(sin, sin(x)) X(cos, cos(x)) X(erf, erf(x)) X(erfinv, inverse_erf(x)) X(floor, floor(x))  \
    X(acos, acos(x))                                                                           \
    X(ceil, ceil(x)) X(round, nearbyint(x))

#define DEFINE_PLAIN(name, value) CURVE(name##_value, value)
PLAIN_FUNCTIONS(DEFINE_PLAIN)

ofc_status ofc_unary(const ofc_tensor *x, const char *function, const ofc_tensor *y) {
    const double alpha = 0, beta = 0;
    PLAIN_FUNCTIONS(FORWARD)
    return OFC_UNSUPPORTED;
}

/* Row r of (outer, length, inner) is tensor[r / inner, :, r % inner]. */
static int64_t row_start(const ofc_tensor *tensor, int64_t row) {
    return row / tensor->shape[2] * tensor->shape[1] * tensor->shape[2] + row % tensor->shape[2];
}

ofc_status ofc_softmax(const ofc_tensor *x, bool is_log, const ofc_tensor *y) {
    int64_t length = x->shape[1], inner = x->shape[2];
    double *values = doubles(2 * length);
    if (!values) return OFC_OUT_OF_MEMORY;
    double *powers = values + length;
    for (int64_t row = 0; row < x->size / length; row++) {
        load_strided(x, row_start(x, row), inner, length, values);
        double top = values[0];
        for (int64_t i = 1; i < length; i++) top = values[i] > top ? values[i] : top;
        for (int64_t i = 0; i < length; i++) powers[i] = exp(values[i] -= top);
        double total = sum(powers, length), offset = log(total);
        for (int64_t i = 0; i < length; i++)
            values[i] = is_log ? values[i] - offset : powers[i] / total;
        store_strided(y, row_start(y, row), inner, length, values);
    }
    free(values);
    return OFC_OK;
}

ofc_status ofc_softmax_backward(const ofc_tensor *dy, const ofc_tensor *y, bool is_log,
                                const ofc_tensor *dx) {
    int64_t length = y->shape[1], inner = y->shape[2];
    double *slopes = doubles(2 * length);
    if (!slopes) return OFC_OUT_OF_MEMORY;
    double *values = slopes + length;
    for (int64_t row = 0; row < y->size / length; row++) {
        load_strided(dy, row_start(dy, row), inner, length, slopes);
        load_strided(y, row_start(y, row), inner, length, values);
        for (int64_t i = 0; i < length; i++) {
            if (is_log) values[i] = exp(values[i]);
            else slopes[i] *= values[i];
        }
        double total = sum(slopes, length);
        for (int64_t i = 0; i < length; i++) slopes[i] -= values[i] * total;
        store_strided(dx, row_start(dx, row), inner, length, slopes);
    }
    free(slopes);
    return OFC_OK;
}
