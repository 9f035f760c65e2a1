/* The file named by CUDAEMU_NVML, which says what NVML reports. README.md lists its keys. */
#pragma once
#include "state.h"

#pragma GCC visibility push(hidden)

#define VALUE_SIZE 1024
#define NOT_AVAILABLE (-1)

/* `device` may be NULL. These read the file at each call, so that a test can change it under a running job. */
bool script_text(const Device *device, const char *key, char value[VALUE_SIZE]);
int64_t script_number(const Device *device, const char *key, int64_t fallback); /* "N/A" is NOT_AVAILABLE */

/* Acts out the delay that is scripted for `function`, and returns its scripted error or 0. */
int script_fault(const Device *device, const char *function);

#pragma GCC visibility pop
