/* What the device is, and its memory. Here that is the host's, and a handle is a pointer. */

#define _DEFAULT_SOURCE /* For madvise. */

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "plain.h"

ofc_status ofc_describe(ofc_description *description) {
    description->name = "Plain C on the host";
    description->versions[0].part = "C compiler";
    description->versions[0].version = __VERSION__;
    description->alignment = 1;
    return OFC_OK;
}

int32_t ofc_features(const char *kernel) {
    int32_t dtypes = OFC_FLOAT16 | OFC_BFLOAT16 | OFC_FLOAT64;
    if (strstr(kernel, "instance_norm") || strstr(kernel, "resample"))
        return dtypes | OFC_CHANNELS_LAST;
    return dtypes;
}

const char *ofc_error_message(ofc_status status) {
    switch (status) {
    case CLASS_OUT_OF_RANGE: return "the target has a class that is out of range";
    case INDEX_OUT_OF_RANGE: return "an index is out of range";
    case NOT_A_PROBABILITY: return "the input of a binary cross entropy must be from 0 to 1";
    default: return NULL;
    }
}

ofc_status ofc_allocate(int32_t device, size_t size, void **memory) {
    (void)device;
    /* Large pages spare a large result most of its page faults. */
    size_t page = 2 << 20;
    if (posix_memalign(memory, size < 2 * page ? 64 : page, size)) return OFC_OUT_OF_MEMORY;
#ifdef MADV_HUGEPAGE
    if (size >= 2 * page) madvise(*memory, size, MADV_HUGEPAGE);
#endif
    return OFC_OK;
}

ofc_status ofc_free(void *memory) {
    free(memory);
    return OFC_OK;
}

ofc_status ofc_copy_to_device(void *memory, size_t offset, const void *source, size_t size) {
    memcpy((char *)memory + offset, source, size);
    return OFC_OK;
}

ofc_status ofc_copy_to_host(void *destination, void *memory, size_t offset, size_t size) {
    memcpy(destination, (char *)memory + offset, size);
    return OFC_OK;
}

ofc_status ofc_copy_on_device(void *destination, size_t destination_offset, void *source,
                              size_t source_offset, size_t size) {
    memcpy((char *)destination + destination_offset, (char *)source + source_offset, size);
    return OFC_OK;
}

ofc_status ofc_synchronize(void) { return OFC_OK; }
