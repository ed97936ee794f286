/* Helpers of the plain kernels, which load any dtype as double, compute, and store the result.
 * Kernels that run on your device need none of this. */

#ifndef PLAIN_H
#define PLAIN_H

#include "ofc.h"

/* No library in the process can then take the place of a helper with one of its own name. */
#pragma GCC visibility push(hidden)

/* This library's own error codes. */
enum { CLASS_OUT_OF_RANGE = 1, INDEX_OUT_OF_RANGE, NOT_A_PROBABILITY };

/* So many doubles fit on the stack, and stay in the cache. */
enum { CHUNK = 512 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static inline void *address(const ofc_tensor *tensor) {
    return (char *)tensor->memory + tensor->offset;
}

/* An element of an int32 or int64 tensor. */
static inline int64_t index_at(const ofc_tensor *tensor, int64_t place) {
    if (tensor->dtype == OFC_INT32) return ((const int32_t *)address(tensor))[place];
    return ((const int64_t *)address(tensor))[place];
}

/* The elements at first, first + 1 and so on, counted in memory. */
void load(const ofc_tensor *tensor, int64_t first, int64_t count, double *values);
void store(const ofc_tensor *tensor, int64_t first, int64_t count, const double *values);

/* Those at first, first + step and so on. */
void load_strided(const ofc_tensor *tensor, int64_t first, int64_t step, int64_t count,
                  double *values);
void store_strided(const ofc_tensor *tensor, int64_t first, int64_t step, int64_t count,
                   const double *values);

/* One element. A tensor that is NULL gives `otherwise`, and takes nothing. */
double load_one(const ofc_tensor *tensor, int64_t place, double otherwise);
void store_one(const ofc_tensor *tensor, int64_t place, double value);

/* Plane n * C + c of (N, C, ...) is tensor[n, c], in either layout. */
int64_t plane_size(const ofc_tensor *tensor);
void load_plane(const ofc_tensor *tensor, int64_t plane, double *values);
void store_plane(const ofc_tensor *tensor, int64_t plane, const double *values);

/* `value` as arithmetic on this dtype gives it: rounded to float32, but for float64. */
static inline double as_computed(double value, ofc_dtype dtype) {
    return dtype == OFC_FLOAT64 ? value : (float)value;
}

/* Added in pairs, so that the error grows only with the logarithm of the count. */
double sum(const double *values, int64_t count);

/* Room for so many doubles, or NULL. Release it with free. */
double *doubles(int64_t count);

/* Gives `saved` memory, whether or not the library has memory entries of its own. */
ofc_status allocate_saved(ofc_saved *saved, int32_t device, size_t size);

#pragma GCC visibility pop
#endif
