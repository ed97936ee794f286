/* Instance, batch and group norm of (N, C, L). Each normalises groups of values: a group is one
 * plane x[n, c] in the first, all N planes of a channel in the second, and some adjacent planes of
 * one sample in the third. */

#include <math.h>
#include <stdlib.h>

#include "plain.h"

typedef struct {
    double mean, variance;
} moments;

/* What `saved->memory` has for each group. */
typedef struct {
    double mean, inverse_deviation;
} standard;

/* Group g has the planes g, g + C and so on. */
static void load_group(const ofc_tensor *tensor, int64_t group, int64_t planes, double *values) {
    for (int64_t n = 0; n < planes; n++)
        load_plane(tensor, group + n * tensor->shape[1], values + n * tensor->shape[2]);
}

static void store_group(const ofc_tensor *tensor, int64_t group, int64_t planes, double *values) {
    for (int64_t n = 0; n < planes; n++)
        store_plane(tensor, group + n * tensor->shape[1], values + n * tensor->shape[2]);
}

static moments measure(const double *x, int64_t count, double *terms) {
    /* Measuring again from a rough mean makes a constant group centre to exactly 0. */
    double share = 1.0 / count;
    for (int64_t i = 0; i < count; i++) terms[i] = x[i] * share;
    double rough = sum(terms, count), origin = isfinite(rough) ? rough : 0;
    for (int64_t i = 0; i < count; i++) terms[i] = x[i] - origin;
    double mean = origin + sum(terms, count) / count;
    for (int64_t i = 0; i < count; i++) terms[i] = (x[i] - mean) * (x[i] - mean);
    return (moments){mean, sum(terms, count) / count};
}

static void blend(const ofc_tensor *buffer, int64_t c, double latest, double momentum) {
    store_one(buffer, c, (1 - momentum) * load_one(buffer, c, 0) + momentum * latest);
}

/* Each group has so many planes. */
static ofc_status normalize(int64_t planes, const ofc_tensor *x, const ofc_tensor *weight,
                            const ofc_tensor *bias, double eps,
                            const ofc_running_statistics *running, const ofc_tensor *y,
                            ofc_saved *saved) {
    int64_t channels = x->shape[1], groups = x->shape[0] / planes, count = planes * x->shape[2];
    bool is_frozen = running && running->frozen;
    saved->notes[0] = is_frozen;
    size_t size = (size_t)(groups * channels) * sizeof(standard);
    ofc_status status = allocate_saved(saved, x->device, size);
    if (status != OFC_OK) return status;
    double *values = doubles(2 * count + 2 * groups * channels);
    if (!values) return OFC_OUT_OF_MEMORY;
    double *terms = values + count, *means = terms + count, *variances = means + groups * channels;

    for (int64_t group = 0; group < groups * channels; group++) {
        int64_t c = group % channels, by_channel = c * groups + group / channels;
        load_group(x, group, planes, values);
        moments of;
        if (is_frozen)
            of = (moments){load_one(running->mean, c, 0), load_one(running->variance, c, 0)};
        else
            of = measure(values, count, terms);
        means[by_channel] = of.mean;
        variances[by_channel] = of.variance;
        standard by = {of.mean, 1 / sqrt(of.variance + eps)};
        ((standard *)saved->memory)[group] = by;
        double gain = load_one(weight, c, 1), shift = load_one(bias, c, 0);
        for (int64_t i = 0; i < count; i++)
            values[i] = (values[i] - by.mean) * by.inverse_deviation * gain + shift;
        store_group(y, group, planes, values);
    }
    for (int64_t c = 0; running && !is_frozen && c < channels; c++) {
        double unbiased = sum(variances + c * groups, groups) / groups * count / (count - 1);
        blend(running->mean, c, sum(means + c * groups, groups) / groups, running->momentum);
        blend(running->variance, c, unbiased, running->momentum);
    }
    free(values);
    return OFC_OK;
}

ofc_status ofc_instance_norm_forward(const ofc_tensor *x, const ofc_tensor *weight,
                                     const ofc_tensor *bias, double eps,
                                     const ofc_running_statistics *running, const ofc_tensor *y,
                                     ofc_saved *saved) {
    return normalize(1, x, weight, bias, eps, running, y, saved);
}

ofc_status ofc_batch_norm(const ofc_tensor *x, const ofc_tensor *weight, const ofc_tensor *bias,
                          const ofc_tensor *running_mean, const ofc_tensor *running_var,
                          double momentum, double eps, bool training, const ofc_tensor *y,
                          ofc_saved *saved) {
    ofc_running_statistics running = {running_mean, running_var, momentum, !training};
    return normalize(x->shape[0], x, weight, bias, eps, running_mean ? &running : NULL, y, saved);
}

static ofc_status differentiate(int64_t planes, const ofc_tensor *dy, const ofc_tensor *x,
                                const ofc_tensor *weight, const ofc_saved *saved,
                                const ofc_tensor *dx, const ofc_tensor *dweight,
                                const ofc_tensor *dbias) {
    int64_t channels = x->shape[1], groups = x->shape[0] / planes, count = planes * x->shape[2];
    bool is_frozen = saved->notes[0];
    double *slopes = doubles(3 * count + 2 * groups * channels);
    if (!slopes) return OFC_OUT_OF_MEMORY;
    double *z = slopes + count, *terms = z + count;
    double *plain_sums = terms + count, *weighted_sums = plain_sums + groups * channels;

    for (int64_t group = 0; group < groups * channels; group++) {
        int64_t c = group % channels, by_channel = c * groups + group / channels;
        standard by = ((const standard *)saved->memory)[group];
        load_group(dy, group, planes, slopes);
        load_group(x, group, planes, z);
        for (int64_t i = 0; i < count; i++) {
            z[i] = (z[i] - by.mean) * by.inverse_deviation;
            terms[i] = slopes[i] * z[i];
        }
        double along_mean = (plain_sums[by_channel] = sum(slopes, count)) / count;
        double along_variance = (weighted_sums[by_channel] = sum(terms, count)) / count;
        if (!is_frozen)
            for (int64_t i = 0; i < count; i++) slopes[i] -= along_mean + z[i] * along_variance;
        double gain = load_one(weight, c, 1);
        for (int64_t i = 0; i < count; i++) slopes[i] = slopes[i] * gain * by.inverse_deviation;
        store_group(dx, group, planes, slopes);
    }
    for (int64_t c = 0; c < channels; c++) {
        store_one(dweight, c, sum(weighted_sums + c * groups, groups));
        store_one(dbias, c, sum(plain_sums + c * groups, groups));
    }
    free(slopes);
    return OFC_OK;
}

ofc_status ofc_instance_norm_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                      const ofc_tensor *weight, const ofc_saved *saved,
                                      const ofc_tensor *dx, const ofc_tensor *dweight,
                                      const ofc_tensor *dbias) {
    return differentiate(1, dy, x, weight, saved, dx, dweight, dbias);
}

ofc_status ofc_batch_norm_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                   const ofc_tensor *weight, const ofc_saved *saved, bool training,
                                   const ofc_tensor *dx, const ofc_tensor *dweight,
                                   const ofc_tensor *dbias) {
    (void)training; /* `saved` says so too. */
    return differentiate(x->shape[0], dy, x, weight, saved, dx, dweight, dbias);
}

/* A group of group norm is row `row` of the tensor, seen as (N * groups, count). */
static void load_row(const ofc_tensor *tensor, int64_t row, int64_t planes, double *values) {
    for (int64_t k = 0; k < planes; k++)
        load_plane(tensor, row * planes + k, values + k * tensor->shape[2]);
}

static void store_row(const ofc_tensor *tensor, int64_t row, int64_t planes, double *values) {
    for (int64_t k = 0; k < planes; k++)
        store_plane(tensor, row * planes + k, values + k * tensor->shape[2]);
}

ofc_status ofc_group_norm(const ofc_tensor *x, const ofc_tensor *weight, const ofc_tensor *bias,
                          int64_t groups, double eps, bool centred, const ofc_tensor *y,
                          ofc_saved *saved) {
    int64_t rows = x->shape[0] * groups, planes = x->shape[1] / groups, length = x->shape[2];
    int64_t count = planes * length;
    ofc_status status = allocate_saved(saved, x->device, (size_t)rows * sizeof(standard));
    if (status != OFC_OK) return status;
    double *values = doubles(2 * count);
    if (!values) return OFC_OUT_OF_MEMORY;
    double *terms = values + count;

    for (int64_t row = 0; row < rows; row++) {
        load_row(x, row, planes, values);
        for (int64_t i = 0; !centred && i < count; i++) terms[i] = values[i] * values[i];
        moments of = centred ? measure(values, count, terms) : (moments){0, sum(terms, count) / count};
        standard by = {of.mean, 1 / sqrt(of.variance + eps)};
        ((standard *)saved->memory)[row] = by;
        for (int64_t k = 0; k < planes; k++) {
            int64_t c = row % groups * planes + k;
            double gain = load_one(weight, c, 1), shift = load_one(bias, c, 0);
            for (int64_t i = k * length; i < (k + 1) * length; i++)
                values[i] = (values[i] - by.mean) * by.inverse_deviation * gain + shift;
        }
        store_row(y, row, planes, values);
    }
    free(values);
    return OFC_OK;
}

ofc_status ofc_group_norm_backward(const ofc_tensor *dy, const ofc_tensor *x,
                                   const ofc_tensor *weight, const ofc_saved *saved, int64_t groups,
                                   bool centred, const ofc_tensor *dx, const ofc_tensor *dweight,
                                   const ofc_tensor *dbias) {
    int64_t batch = x->shape[0], channels = x->shape[1], length = x->shape[2];
    int64_t planes = channels / groups, count = planes * length;
    double *slopes = doubles(3 * count + 2 * batch * channels);
    if (!slopes) return OFC_OUT_OF_MEMORY;
    double *z = slopes + count, *terms = z + count;
    double *plain_sums = terms + count, *weighted_sums = plain_sums + batch * channels;

    for (int64_t row = 0; row < batch * groups; row++) {
        standard by = ((const standard *)saved->memory)[row];
        load_row(dy, row, planes, slopes);
        load_row(x, row, planes, z);
        for (int64_t i = 0; i < count; i++) {
            z[i] = (z[i] - by.mean) * by.inverse_deviation;
            terms[i] = slopes[i] * z[i];
        }
        for (int64_t k = 0; k < planes; k++) {
            int64_t c = row % groups * planes + k, by_channel = c * batch + row / groups;
            plain_sums[by_channel] = sum(slopes + k * length, length);
            weighted_sums[by_channel] = sum(terms + k * length, length);
            double gain = load_one(weight, c, 1);
            for (int64_t i = k * length; i < (k + 1) * length; i++) {
                slopes[i] *= gain;
                terms[i] *= gain;
            }
        }
        double along_mean = centred ? sum(slopes, count) / count : 0;
        double along_variance = sum(terms, count) / count;
        for (int64_t i = 0; i < count; i++)
            slopes[i] = (slopes[i] - along_mean - z[i] * along_variance) * by.inverse_deviation;
        store_row(dx, row, planes, slopes);
    }
    for (int64_t c = 0; c < channels; c++) {
        store_one(dweight, c, sum(weighted_sums + c * batch, batch));
        store_one(dbias, c, sum(plain_sums + c * batch, batch));
    }
    free(slopes);
    return OFC_OK;
}
