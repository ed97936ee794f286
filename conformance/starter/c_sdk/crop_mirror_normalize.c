/* CropMirrorNormalize, a row of the window at a time. */

#include <stdlib.h>

#include "plain.h"

ofc_status ofc_crop_mirror_normalize(const ofc_tensor *images, const ofc_tensor *mirror,
                                     const ofc_crop *crop, const ofc_tensor *y) {
    int64_t channels = images->shape[3], height = crop->height, width = crop->width;
    /* Where a row's values go in `row`, which is in the output's order. */
    int64_t per_column = crop->channels_last ? channels : 1;
    int64_t per_channel = crop->channels_last ? 1 : width;
    double *row = doubles(width * channels);
    if (!row) return OFC_OUT_OF_MEMORY;

    for (int64_t n = 0; n < images->shape[0]; n++) {
        bool is_mirrored = load_one(mirror, n, 0) != 0;
        int64_t left = crop->left + (is_mirrored ? width - 1 : 0);
        int64_t step = is_mirrored ? -channels : channels;
        for (int64_t i = 0; i < height; i++) {
            const uint8_t *pixels = (const uint8_t *)address(images) + n * images->strides[0] +
                                    (crop->top + i) * images->strides[1] + left * channels;
            for (int64_t c = 0; c < channels; c++) {
                float mean = (float)crop->mean[c], inverse = 1 / (float)crop->std[c];
                for (int64_t j = 0; j < width; j++)
                    row[c * per_channel + j * per_column] = (pixels[j * step + c] - mean) * inverse;
            }
            if (crop->channels_last)
                store(y, (n * height + i) * width * channels, width * channels, row);
            else
                for (int64_t c = 0; c < channels; c++)
                    store(y, ((n * channels + c) * height + i) * width, width, row + c * width);
        }
    }
    free(row);
    return OFC_OK;
}
