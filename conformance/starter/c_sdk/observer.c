/* MovingAverageMinMaxObserver, and its companion MinMaxObserver. */

#include <math.h>
#include <string.h>

#include "plain.h"

typedef struct {
    double high, low;
} range;

static bool is_affine(const char *rule) { return strcmp(rule, "affine") == 0; }

/* Unlike fmax and fmin, these let NaN win. */
static double greater(double a, double b) { return (a > b) | isnan(a) ? a : b; }

static double lesser(double a, double b) { return (a < b) | isnan(a) ? a : b; }

/* NumPy reads float32 as fast as memory allows, which leaves no time to convert it. Compilers
 * vectorise the extremes of integers, so each float is mapped to an integer of the same rank. NaN
 * ranks beyond the infinities, and the map is its own inverse. */
static int32_t ranked(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

static range float_extremes(const float *x, int64_t length) {
    int32_t high = INT32_MIN, low = INT32_MAX;
    for (int64_t i = 0; i < length; i++) {
        int32_t rank;
        memcpy(&rank, x + i, sizeof rank);
        rank = ranked(rank);
        high = rank > high ? rank : high;
        low = rank < low ? rank : low;
    }
    int32_t bits[2] = {ranked(high), ranked(low)};
    float ends[2];
    memcpy(ends, bits, sizeof ends);
    return (range){greater(ends[0], ends[1]), lesser(ends[0], ends[1])};
}

static range loaded_extremes(const ofc_tensor *x, int64_t first, int64_t length) {
    /* Each place in a chunk keeps its own extremes, so that no comparison waits for another. */
    double values[CHUNK], highs[CHUNK], lows[CHUNK];
    int64_t lanes = least(CHUNK, length);
    load(x, first, lanes, highs);
    load(x, first, lanes, lows);
    for (int64_t done = lanes; done < length; done += CHUNK) {
        int64_t count = least(CHUNK, length - done);
        load(x, first + done, count, values);
        for (int64_t i = 0; i < count; i++) {
            highs[i] = greater(values[i], highs[i]);
            lows[i] = lesser(values[i], lows[i]);
        }
    }
    range found = {-INFINITY, INFINITY};
    for (int64_t i = 0; i < lanes; i++)
        found = (range){greater(highs[i], found.high), lesser(lows[i], found.low)};
    return found;
}

/* What `high` and `low` follow, among so many elements from `first`. */
static range extremes(const ofc_tensor *x, int64_t first, int64_t length, const char *rule) {
    range found = x->dtype == OFC_FLOAT32 ? float_extremes((float *)address(x) + first, length)
                                          : loaded_extremes(x, first, length);
    if (!is_affine(rule)) found.high = found.low = greater(fabs(found.high), fabs(found.low));
    return found;
}

static void store_parameters(range of, const char *rule, int64_t bits, double rounded(double),
                             const ofc_tensor *scale, const ofc_tensor *zero_point, int64_t place) {
    double levels = 1 << bits, zero = 0;
    if (is_affine(rule)) {
        store_one(scale, place, (of.high - of.low) / (levels - 1));
        double stored = load_one(scale, place, 0);
        if (stored != 0) zero -= rounded(as_computed(of.low / stored, scale->dtype));
    } else if (strcmp(rule, "symmetric") == 0) {
        store_one(scale, place, of.high / (levels / 2 - 1));
    } else {
        /* Not floor(log2()), since the logarithm of the last number below 8 rounds to 3. */
        store_one(scale, place, (of.high < 0 ? NAN : logb(of.high)) - (double)(bits - 2));
    }
    store_one(zero_point, place, zero);
}

static void blend(const ofc_tensor *buffer, double latest, double momentum) {
    double old = load_one(buffer, 0, 0), kept = (float)momentum;
    store_one(buffer, 0, old == 0 ? latest : kept * old + (1 - kept) * latest);
}

ofc_status ofc_observe(const ofc_tensor *x, const ofc_tensor *step, const ofc_tensor *moving_max,
                       const ofc_tensor *moving_min, const ofc_observation *observation,
                       const ofc_tensor *scale, const ofc_tensor *zero_point) {
    const char *rule = observation->rule;
    if (observation->training && *(const int64_t *)address(step) <= observation->last_step) {
        range latest = extremes(x, 0, x->size, rule);
        blend(moving_max, latest.high, observation->momentum);
        if (is_affine(rule))
            blend(moving_min, latest.low, observation->momentum);
        else
            store_one(moving_min, 0, load_one(moving_max, 0, 0));
    }
    range stored = {load_one(moving_max, 0, 0), load_one(moving_min, 0, 0)};
    store_parameters(stored, rule, observation->bits, round, scale, zero_point, 0);
    return OFC_OK;
}

ofc_status ofc_observe_slices(const ofc_tensor *x, const ofc_scheme *scheme,
                              const ofc_tensor *scale, const ofc_tensor *zero_point) {
    for (int64_t slice = 0; slice < x->shape[0]; slice++) {
        range found = extremes(x, slice * x->shape[1], x->shape[1], scheme->rule);
        store_parameters(found, scheme->rule, scheme->bits, rint, scale, zero_point, slice);
    }
    return OFC_OK;
}
