/* Dropout. Each element's draw is a hash of the seed and its own counter, so any order will do. */

#include "plain.h"

/* The step and the finaliser of SplitMix64, a generator in the public domain. */
static uint64_t mixed(uint64_t key, uint64_t counter) {
    uint64_t bits = key + counter * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

ofc_status ofc_dropout(const ofc_tensor *x, double p, int64_t seed, int64_t offset,
                       const ofc_tensor *y, const ofc_tensor *mask) {
    uint64_t key = mixed((uint64_t)seed, 1), threshold = (uint64_t)(p * 0x1p53);
    double values[CHUNK], scale = p < 1 ? 1 / (1 - p) : 0;
    uint8_t *kept = address(mask);
    for (int64_t first = 0; first < x->size; first += CHUNK) {
        int64_t count = least(CHUNK, x->size - first);
        load(x, first, count, values);
        for (int64_t i = 0; i < count; i++) {
            kept[first + i] = mixed(key, (uint64_t)offset + first + i) >> 11 >= threshold;
            values[i] = kept[first + i] ? values[i] * scale : 0;
        }
        store(y, first, count, values);
    }
    return OFC_OK;
}
