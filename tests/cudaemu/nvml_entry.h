/* Shared by the parts of the emulated NVML. A device handle is its Device. */
#pragma once
#include "script.h"
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

__attribute__((visibility("hidden"))) nvmlReturn_t enter_nvml(const Device *device, const char *function);

#define ENTER(device)                                      \
    do {                                                   \
        nvmlReturn_t error = enter_nvml(device, __func__); \
        if (error) return error;                           \
    } while (0)

#define ENTER_DEVICE(d, handle)                 \
    Device *d = (Device *)(handle);             \
    if (!d) return NVML_ERROR_INVALID_ARGUMENT; \
    ENTER(d)
