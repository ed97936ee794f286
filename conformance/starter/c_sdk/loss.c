/* Cross-entropy of (N, C, *rest), one loss at a time. A loss has a row of C scores. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

typedef struct {
    const ofc_tensor *x, *target;
    int64_t ignored, classes, losses;
    double smoothing, divisor;
    /* One of each for a class, but for `per_loss`. They are one allocation, from `weights`. */
    double *weights, *logarithms, *exponentials, *shares, *per_loss;
} problem;

static bool has_classes(const ofc_tensor *target) {
    return target->dtype == OFC_INT32 || target->dtype == OFC_INT64;
}

static bool is_ignored(const problem *p, int64_t loss) {
    return has_classes(p->target) && index_at(p->target, loss) == p->ignored;
}

static int64_t row_start(const ofc_tensor *tensor, int64_t loss) {
    return loss / plane_size(tensor) * tensor->strides[0] + loss % plane_size(tensor);
}

static void load_row(const ofc_tensor *tensor, int64_t loss, double *row) {
    load_strided(tensor, row_start(tensor, loss), tensor->strides[1], tensor->shape[1], row);
}

/* If this succeeds, the caller frees `weights`. */
static ofc_status prepare(problem *p, const ofc_tensor *weight, const char *reduction) {
    int64_t classes = p->classes = p->x->shape[1], losses = p->losses = p->x->size / classes;
    p->weights = doubles(4 * classes + losses);
    if (!p->weights) return OFC_OUT_OF_MEMORY;
    p->logarithms = p->weights + classes;
    p->exponentials = p->logarithms + classes;
    p->shares = p->exponentials + classes;
    p->per_loss = p->shares + classes;
    for (int64_t c = 0; c < classes; c++) p->weights[c] = load_one(weight, c, 1);

    for (int64_t loss = 0; loss < losses; loss++) {
        p->per_loss[loss] = !is_ignored(p, loss);
        if (!has_classes(p->target) || is_ignored(p, loss)) continue;
        int64_t c = index_at(p->target, loss);
        if (c < 0 || c >= classes) {
            free(p->weights);
            return CLASS_OUT_OF_RANGE;
        }
        p->per_loss[loss] = p->weights[c];
    }
    p->divisor = strcmp(reduction, "mean") == 0 ? sum(p->per_loss, losses) : 1;
    return OFC_OK;
}

/* Fills the three rows of a loss, and returns the sum of its exponentials. */
static double score(const problem *p, int64_t loss) {
    double *row = p->logarithms, top = -INFINITY;
    load_row(p->x, loss, row);
    for (int64_t c = 0; c < p->classes; c++) top = row[c] > top ? row[c] : top;
    for (int64_t c = 0; c < p->classes; c++) p->exponentials[c] = exp(row[c] - top);
    double total = sum(p->exponentials, p->classes), log_total = log(total);
    for (int64_t c = 0; c < p->classes; c++) row[c] = (row[c] - top) - log_total;

    if (has_classes(p->target)) {
        memset(p->shares, 0, (size_t)p->classes * sizeof *p->shares);
        p->shares[index_at(p->target, loss)] = 1;
    } else {
        load_row(p->target, loss, p->shares);
    }
    double kept = 1 - p->smoothing, spread = p->smoothing / p->classes;
    for (int64_t c = 0; c < p->classes; c++)
        p->shares[c] = p->weights[c] * (p->shares[c] * kept + spread);
    return total;
}

ofc_status ofc_cross_entropy(const ofc_tensor *x, const ofc_tensor *target,
                             const ofc_tensor *weight, int64_t ignore_index, double label_smoothing,
                             const char *reduction, const ofc_tensor *y) {
    problem p = {.x = x, .target = target, .ignored = ignore_index, .smoothing = label_smoothing};
    ofc_status status = prepare(&p, weight, reduction);
    if (status != OFC_OK) return status;
    for (int64_t loss = 0; loss < p.losses; loss++) {
        p.per_loss[loss] = 0;
        if (is_ignored(&p, loss)) continue;
        score(&p, loss);
        /* A class without a share may be masked by a score of -inf. */
        for (int64_t c = 0; c < p.classes; c++)
            p.shares[c] = p.shares[c] == 0 ? 0 : p.shares[c] * -p.logarithms[c];
        p.per_loss[loss] = sum(p.shares, p.classes);
    }
    if (strcmp(reduction, "none") == 0)
        store(y, 0, p.losses, p.per_loss);
    else
        store_one(y, 0, sum(p.per_loss, p.losses) / p.divisor);
    free(p.weights);
    return OFC_OK;
}

static inline void store_row(const ofc_tensor *tensor, int64_t loss, const double *row) {
    store_strided(tensor, row_start(tensor, loss), tensor->strides[1], tensor->shape[1], row);
}

ofc_status ofc_cross_entropy_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                      const ofc_tensor *target, const ofc_tensor *weight,
                                      int64_t ignore_index, double label_smoothing,
                                      const char *reduction, const ofc_tensor *dx,
                                      const ofc_tensor *dtarget) {
    problem p = {.x = x, .target = target, .ignored = ignore_index, .smoothing = label_smoothing};
    ofc_status status = prepare(&p, weight, reduction);
    if (status != OFC_OK) return status;
    double *row = p.exponentials;
    for (int64_t loss = 0; loss < p.losses; loss++) {
        double slope = load_one(dy, dy->rank ? loss : 0, 0) / p.divisor;
        if (is_ignored(&p, loss)) {
            memset(row, 0, (size_t)p.classes * sizeof *row);
        } else {
            double total = score(&p, loss), shared = sum(p.shares, p.classes);
            for (int64_t c = 0; c < p.classes; c++)
                row[c] = (p.exponentials[c] / total * shared - p.shares[c]) * slope;
        }
        store_row(dx, loss, row);
        if (!dtarget) continue;
        for (int64_t c = 0; c < p.classes; c++)
            row[c] = -p.logarithms[c] * p.weights[c] * (1 - label_smoothing) * slope;
        store_row(dtarget, loss, row);
    }
    free(p.weights);
    return OFC_OK;
}
