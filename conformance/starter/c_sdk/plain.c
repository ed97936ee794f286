#include "plain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low bits, rounding to nearest even. */
static uint32_t shift_rounded(uint32_t bits, int count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static float from_bfloat16(uint32_t bits) { return float_of(bits << 16); }

static uint16_t to_bfloat16(float value) {
    return (uint16_t)(isnan(value) ? 0x7FC0 : shift_rounded(bits_of(value), 16));
}

/* The exponent's bias is 15 in float16 and 127 in float32, which has 13 more bits of fraction. */
static float from_float16(uint32_t bits) {
    uint32_t size = bits & 0x7FFF, rebias = size >= 0x7C00 ? 255 - 31 : 127 - 15;
    uint32_t normal = (size << 13) + (rebias << 23), subnormal = bits_of((int32_t)size * 0x1p-24f);
    return float_of((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

static uint16_t to_float16(float value) {
    float size = fabsf(value);
    uint32_t normal = shift_rounded(bits_of(size) - ((127u - 15) << 23), 13);
    /* Floats from 0.5 are 2^-24 apart, as float16's subnormals are, so the sum rounds it. */
    uint32_t subnormal = bits_of(size + 0.5f) - bits_of(0.5f);
    uint32_t finite = size < 0x1p-14f ? subnormal : normal, other = isnan(size) ? 0x7E00 : 0x7C00;
    return (uint16_t)((size < 0x1p16f ? finite : other) | (bits_of(value) >> 16 & 0x8000));
}

/* A step of 1 has its own loop, which the compiler can vectorise. */
#define EACH(statement)                                                                            \
    if (step == 1)                                                                                 \
        for (int64_t i = 0, at = first; i < count; i++, at++) statement;                           \
    else                                                                                           \
        for (int64_t i = 0, at = first; i < count; i++, at += step) statement;                     \
    break

void load_strided(const ofc_tensor *tensor, int64_t first, int64_t step, int64_t count,
                  double *restrict values) {
    const void *data = address(tensor);
    switch (tensor->dtype) {
    case OFC_FLOAT32: EACH(values[i] = ((const float *)data)[at]);
    case OFC_FLOAT64: EACH(values[i] = ((const double *)data)[at]);
    case OFC_FLOAT16: EACH(values[i] = from_float16(((const uint16_t *)data)[at]));
    case OFC_BFLOAT16: EACH(values[i] = from_bfloat16(((const uint16_t *)data)[at]));
    case OFC_INT8: EACH(values[i] = ((const int8_t *)data)[at]);
    case OFC_INT32: EACH(values[i] = ((const int32_t *)data)[at]);
    default: abort();
    }
}

void store_strided(const ofc_tensor *tensor, int64_t first, int64_t step, int64_t count,
                   const double *restrict values) {
    void *data = address(tensor);
    switch (tensor->dtype) {
    case OFC_FLOAT32: EACH(((float *)data)[at] = (float)values[i]);
    case OFC_FLOAT64: EACH(((double *)data)[at] = values[i]);
    case OFC_FLOAT16: EACH(((uint16_t *)data)[at] = to_float16((float)values[i]));
    case OFC_BFLOAT16: EACH(((uint16_t *)data)[at] = to_bfloat16((float)values[i]));
    case OFC_INT32: EACH(((int32_t *)data)[at] = (int32_t)values[i]);
    default: abort();
    }
}

void load(const ofc_tensor *tensor, int64_t first, int64_t count, double *values) {
    load_strided(tensor, first, 1, count, values);
}

void store(const ofc_tensor *tensor, int64_t first, int64_t count, const double *values) {
    store_strided(tensor, first, 1, count, values);
}

double load_one(const ofc_tensor *tensor, int64_t place, double otherwise) {
    if (tensor) load(tensor, place, 1, &otherwise);
    return otherwise;
}

void store_one(const ofc_tensor *tensor, int64_t place, double value) {
    if (tensor) store(tensor, place, 1, &value);
}

int64_t plane_size(const ofc_tensor *tensor) {
    return tensor->size / (tensor->shape[0] * tensor->shape[1]);
}

static int64_t plane_start(const ofc_tensor *tensor, int64_t plane) {
    int64_t channels = tensor->shape[1];
    return plane / channels * tensor->strides[0] + plane % channels * tensor->strides[1];
}

void load_plane(const ofc_tensor *tensor, int64_t plane, double *values) {
    int64_t step = tensor->strides[tensor->rank - 1];
    load_strided(tensor, plane_start(tensor, plane), step, plane_size(tensor), values);
}

void store_plane(const ofc_tensor *tensor, int64_t plane, const double *values) {
    int64_t step = tensor->strides[tensor->rank - 1];
    store_strided(tensor, plane_start(tensor, plane), step, plane_size(tensor), values);
}

double sum(const double *values, int64_t count) {
    enum { LANES = 8 };
    if (count > 16 * LANES) {
        int64_t half = count / 2 / LANES * LANES;
        return sum(values, half) + sum(values + half, count - half);
    }
    double lanes[LANES] = {0}, rest = 0;
    for (; count >= LANES; count -= LANES, values += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += values[lane];
    for (int64_t i = 0; i < count; i++) rest += values[i];
    for (int width = LANES / 2; width > 0; width /= 2)
        for (int lane = 0; lane < width; lane++) lanes[lane] += lanes[lane + width];
    return lanes[0] + rest;
}

double *doubles(int64_t count) { return malloc((size_t)count * sizeof(double)); }

#pragma weak ofc_allocate

ofc_status allocate_saved(ofc_saved *saved, int32_t device, size_t size) {
    if (ofc_allocate) return ofc_allocate(device, size, &saved->memory);
    return (saved->memory = malloc(size)) ? OFC_OK : OFC_OUT_OF_MEMORY;
}
