/* The losses that compare each element with its own target. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

typedef enum { L1, MSE, SMOOTH_L1, BCE, BCE_WITH_LOGITS, KL_DIV, KL_DIV_LOG_TARGET } loss_kind;

static loss_kind kind_named(const char *name) {
    static const char *names[] = {"l1", "mse", "smooth_l1", "bce", "bce_with_logits", "kl_div"};
    loss_kind kind = L1;
    while (kind < KL_DIV_LOG_TARGET && strcmp(name, names[kind]) != 0) kind++;
    return kind;
}

/* A loss, and its slopes. */
typedef struct {
    double value, along_x, along_target;
} loss;

static inline loss loss_of(loss_kind kind, double x, double t, double pos_weight, double beta) {
    double d = x - t, sign = (d > 0) - (d < 0);
    switch (kind) {
    case L1: return (loss){fabs(d), sign, -sign};
    case MSE: return (loss){d * d, 2 * d, -2 * d};
    case SMOOTH_L1:
        if (fabs(d) >= beta) return (loss){fabs(d) - beta / 2, sign, -sign};
        return (loss){d * d / (2 * beta), d / beta, -d / beta};
    case BCE: {
        double yes = log(x), no = log1p(-x);
        return (loss){(t - 1) * fmax(no, -100) - t * fmax(yes, -100), d / fmax(x * (1 - x), 1e-12),
                      no - yes};
    }
    case BCE_WITH_LOGITS: {
        double small = exp(-fabs(x)), tail = log(1 + small), positive = pos_weight * t;
        double up = fmax(x, 0) + tail, down = fmax(-x, 0) + tail;
        double yes = (x < 0 ? small : 1) / (1 + small), no = (x < 0 ? 1 : small) / (1 + small);
        return (loss){(1 - t) * up + positive * down, (1 - t) * yes - positive * no,
                      pos_weight * down - up};
    }
    case KL_DIV: return t > 0 ? (loss){t * (log(t) - x), -t, log(t) + 1 - x} : (loss){0, 0, 0};
    default: return (loss){exp(t) * -d, -exp(t), exp(t) * (1 - d)};
    }
}

static double divisor(const ofc_tensor *x, const char *reduction) {
    if (strcmp(reduction, "mean") == 0) return (double)x->size;
    return strcmp(reduction, "batchmean") == 0 ? (double)x->shape[0] : 1;
}

ofc_status ofc_elementwise_loss(const ofc_tensor *x, const ofc_tensor *target,
                                const ofc_tensor *weight, const ofc_tensor *pos_weight,
                                const char *kind, double beta, const char *reduction,
                                const ofc_tensor *y) {
    loss_kind which = kind_named(kind);
    double targets[CHUNK], *values = doubles(x->size);
    if (!values) return OFC_OUT_OF_MEMORY;
    load(x, 0, x->size, values);
    for (int64_t i = 0; i < x->size; i++) {
        if (which == BCE && !(values[i] >= 0 && values[i] <= 1)) {
            free(values);
            return NOT_A_PROBABILITY;
        }
        if (i % CHUNK == 0) load(target, i, least(CHUNK, x->size - i), targets);
        double positive = pos_weight ? load_one(pos_weight, i, 1) : 1;
        values[i] = loss_of(which, values[i], targets[i % CHUNK], positive, beta).value;
        if (weight) values[i] *= load_one(weight, i, 1);
    }
    if (strcmp(reduction, "none") == 0)
        store(y, 0, x->size, values);
    else
        store_one(y, 0, sum(values, x->size) / divisor(x, reduction));
    free(values);
    return OFC_OK;
}

ofc_status ofc_elementwise_loss_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                         const ofc_tensor *target, const ofc_tensor *weight,
                                         const ofc_tensor *pos_weight, const char *kind,
                                         double beta, const char *reduction, const ofc_tensor *dx,
                                         const ofc_tensor *dtarget) {
    loss_kind which = kind_named(kind);
    double count = divisor(x, reduction);
    for (int64_t i = 0; i < x->size; i++) {
        double scale = load_one(dy, dy->rank ? i : 0, 0) * load_one(weight, i, 1) / count;
        loss each = loss_of(which, load_one(x, i, 0), load_one(target, i, 0),
                            load_one(pos_weight, i, 1), beta);
        store_one(dx, i, each.along_x * scale);
        store_one(dtarget, i, each.along_target * scale);
    }
    return OFC_OK;
}
