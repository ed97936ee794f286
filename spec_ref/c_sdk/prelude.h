/* The C interface of oneflow-nn-spec. It is generated: do not edit it.
 *
 * Define the entries that your device has, and leave out the others. A kernel that is left out is
 * reported as unsupported. Calls take effect in the order in which they are made, but an entry may
 * return while its work is still queued, unless its comment says otherwise. The structs that it is
 * given, and the arrays and strings in them, last only until it returns. */

#ifndef OFC_H
#define OFC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The kit refuses a library that was built for another version. A new kernel does not change it. */
#define OFC_ABI_VERSION $version
int32_t ofc_abi_version(void);
__attribute__((weak)) int32_t ofc_abi_version(void) { return OFC_ABI_VERSION; }

/* ---- Statuses ---- */

/* One of the three below, or any error code of your own, which fails the call. */
typedef int32_t ofc_status;
#define OFC_OK 0
/* From a kernel that lacks this mode, rank, size or dtype, before it has changed anything. */
#define OFC_UNSUPPORTED $unsupported
#define OFC_OUT_OF_MEMORY $out_of_memory

/* The text for an error code of your own, or NULL. The kit copies it at once. */
const char *ofc_error_message(ofc_status status);

/* ---- What the device is ---- */

typedef struct {
    /* The hardware, for the report. */
    const char *name;
    /* Of the driver, the firmware and the like, for the report. */
    struct {
        const char *part, *version;
    } versions[8];
    /* A power of two, in bytes. It divides each tensor's offset, and each size and offset that a
     * memory entry gets. The kit stages a copy of a view that does not fit. */
    size_t alignment;
    int32_t device_count;
    /* It is a simulator: the report says so, and nothing is timed. */
    bool emulated;
    /* Only one process at a time may use the device. Otherwise up to four do. */
    bool one_process;
} ofc_description;

/* Called once in each process, before any entry below, so start your SDK here. On entry `alignment`
 * and `device_count` are 1, and all else is zero. The strings must outlast the call. */
ofc_status ofc_describe(ofc_description *description);

/* One of the dtypes below. bfloat16 is the upper half of a float32, and a bool is one byte. */
typedef int32_t ofc_dtype;
$dtypes
#define OFC_CHANNELS_LAST $channels_last
#define OFC_TF32 $tf32
#define OFC_WINOGRAD $winograd

/* What a kernel, such as "resample_forward", takes besides contiguous float32: any of OFC_FLOAT16,
 * OFC_BFLOAT16, OFC_FLOAT64 and OFC_CHANNELS_LAST, joined by |. The kit gives it nothing else, but
 * for the integers that its comment names. Left out: 0 for every kernel.
 *
 * Add OFC_TF32 for a matmul or convolution kernel that cuts float32 operands to TF32, and
 * OFC_WINOGRAD for a convolution kernel that uses Winograd's method. The operator's float32 results
 * are then allowed larger errors, in both directions, and the report says so. */
int32_t ofc_features(const char *kernel);

/* ---- Memory ----
 *
 * `memory` is your own handle, such as a device pointer or a cl_mem. The kit only passes it back,
 * with an offset in bytes beside it. No size is 0.
 *
 * With all five left out, `memory` is a pointer to the host's, as from malloc. Otherwise the first
 * four are needed, and a copy on the device goes through the host if the fifth is left out. */

/* `device` counts from 0. */
ofc_status ofc_allocate(int32_t device, size_t size, void **memory);
/* Queued work may still be using the memory. */
ofc_status ofc_free(void *memory);
/* `source` may change as soon as this returns. */
ofc_status ofc_copy_to_device(void *memory, size_t offset, const void *source, size_t size);
/* Returns when the bytes have arrived. */
ofc_status ofc_copy_to_host(void *destination, void *memory, size_t offset, size_t size);
/* The two ranges are on one device, and do not overlap. */
ofc_status ofc_copy_on_device(void *destination, size_t destination_offset, void *source,
                              size_t source_offset, size_t size);

/* Returns when all queued work is done, with any error that it met. Left out: nothing is queued. */
ofc_status ofc_synchronize(void);

/* ---- Kernels ----
 *
 * A kernel takes its arguments, and then its results. The kit has allocated those, and the kernel
 * writes every element. It changes no argument unless its comment says so. An absent tensor, and a
 * gradient that is not needed, is NULL.
 *
 * The tensors of a call are on one device, and not empty. The floating ones share one dtype.
 * Compute float16 and bfloat16 in float32 or wider, and round to nearest even on the store. Add
 * long sums in pairs or in blocks, since one running sum drifts too far; a matmul or a convolution
 * may add in any order. NaN and infinities spread as in IEEE 754. The comments write shapes and
 * arithmetic as NumPy does. */

typedef struct {
    /* The first element lies `offset` bytes into `memory`. */
    void *memory;
    size_t offset;
    int32_t device;
    ofc_dtype dtype;
    int64_t rank;
    /* The number of elements. */
    int64_t size;
    const int64_t *shape;
    /* In elements. They are those of a dense array in C order, unless `channels_last` is set. */
    const int64_t *strides;
    /* The shape is still (N, C, ...), but memory is in the order (N, ..., C). Only a kernel with
     * OFC_CHANNELS_LAST sees this, in x, y, dy and dx. These share one layout in a call. It is not
     * set where the two orders are the same. */
    bool channels_last;
} ofc_tensor;

/* What a forward kernel leaves for its backward kernel. It starts as zeros, and may stay so. */
typedef struct {
    /* From your ofc_allocate, or malloc if you have none. The kit frees it, even after an error. */
    void *memory;
    /* Any numbers that are needed on the host, such as a flag. */
    double notes[8];
} ofc_saved;

$kernels

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
