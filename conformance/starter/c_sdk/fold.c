/* Unfold and fold. Each tap of a channel has a row of the columns, with a place for each window. */

#include <stdlib.h>
#include <string.h>

#include "plain.h"

static int64_t count_windows(const ofc_window *window, int64_t length, int64_t taps) {
    int64_t reach = window->dilation * (taps - 1) + 1;
    return (window->before + length + window->after - reach) / window->stride + 1;
}

/* Copies what one tap meets in a plane to its row, or else adds the row to that. */
static inline void move_tap(double *plane, const int64_t *lengths, const int64_t *taps,
                            const ofc_window *windows, int64_t tap, double *row, bool adds) {
    const ofc_window *down = &windows[0], *across = &windows[1];
    int64_t high = count_windows(down, lengths[0], taps[0]);
    int64_t wide = count_windows(across, lengths[1], taps[1]);
    int64_t top = tap / taps[1] * down->dilation - down->before;
    int64_t left = tap % taps[1] * across->dilation - across->before, step = across->stride;
    int64_t first = 0, end = wide;
    while (first < end && left + first * step < 0) first++;
    while (first < end && left + (end - 1) * step >= lengths[1]) end--;

    if (!adds) memset(row, 0, (size_t)(high * wide) * sizeof *row);
    for (int64_t i = 0; i < high; i++, row += wide) {
        int64_t line = top + i * down->stride, start = line * lengths[1] + left;
        if (line < 0 || line >= lengths[0]) continue;
        for (int64_t j = first; j < end; j++)
            if (adds) plane[start + j * step] += row[j];
            else row[j] = plane[start + j * step];
    }
}

ofc_status ofc_unfold(const ofc_tensor *x, const int64_t *taps, int64_t taps_count,
                      const ofc_window *windows, int64_t windows_count, const ofc_tensor *y) {
    (void)taps_count, (void)windows_count;
    int64_t size = plane_size(x), count = taps[0] * taps[1];
    double *plane = doubles(size + plane_size(y));
    if (!plane) return OFC_OUT_OF_MEMORY;
    for (int64_t p = 0; p < x->size / size; p++) {
        load_plane(x, p, plane);
        for (int64_t tap = 0; tap < count; tap++) {
            move_tap(plane, x->shape + 2, taps, windows, tap, plane + size, false);
            store_plane(y, p * count + tap, plane + size);
        }
    }
    free(plane);
    return OFC_OK;
}

ofc_status ofc_fold(const ofc_tensor *x, const int64_t *lengths, int64_t lengths_count,
                    const int64_t *taps, int64_t taps_count, const ofc_window *windows,
                    int64_t windows_count, const ofc_tensor *y) {
    (void)lengths_count, (void)taps_count, (void)windows_count;
    int64_t size = plane_size(y), count = taps[0] * taps[1];
    double *plane = doubles(size + plane_size(x));
    if (!plane) return OFC_OUT_OF_MEMORY;
    for (int64_t p = 0; p < y->size / size; p++) {
        memset(plane, 0, (size_t)size * sizeof *plane);
        for (int64_t tap = 0; tap < count; tap++) {
            load_plane(x, p * count + tap, plane + size);
            move_tap(plane, lengths, taps, windows, tap, plane + size, true);
        }
        store_plane(y, p, plane);
    }
    free(plane);
    return OFC_OK;
}
