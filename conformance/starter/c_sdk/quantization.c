/* Quantization and FakeQuantization. */

#include <math.h>
#include <string.h>

#include "plain.h"

ofc_status ofc_quantize(const ofc_tensor *x, const ofc_tensor *scale, const ofc_tensor *zero_point,
                        const ofc_scheme *scheme, bool restore, const ofc_tensor *y) {
    double levels = 1 << scheme->bits, values[CHUNK];
    double low = strcmp(scheme->rule, "affine") == 0 ? 0 : -levels / 2, high = low + levels - 1;
    for (int64_t slice = 0; slice < x->shape[0]; slice++) {
        double step = load_one(scale, slice, 0), offset = load_one(zero_point, slice, 0);
        if (strcmp(scheme->rule, "cambricon") == 0) step = as_computed(exp2(trunc(step)), x->dtype);
        int64_t end = (slice + 1) * x->shape[1];
        for (int64_t first = slice * x->shape[1]; first < end; first += CHUNK) {
            int64_t count = least(CHUNK, end - first);
            load(x, first, count, values);
            for (int64_t i = 0; i < count; i++) {
                double quotient = values[i] == 0 && step == 0 ? 0 : values[i] / step;
                double shifted = as_computed(quotient, x->dtype) + offset;
                double level = rint(as_computed(shifted, x->dtype));
                level = level < low ? low : level > high ? high : level;
                values[i] = restore ? (level - offset) * step : level;
            }
            store(y, first, count, values);
        }
    }
    return OFC_OK;
}
