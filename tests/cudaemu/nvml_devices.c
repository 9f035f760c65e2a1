/* NVML (libnvidia-ml.so.1): finding devices. It sees them all, whatever CUDA_VISIBLE_DEVICES says. */
#include "nvml_entry.h"

static _Atomic int users;

nvmlReturn_t enter_nvml(const Device *device, const char *function) {
    return users > 0 ? script_fault(device, function) : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlInit(void) {
    nvmlReturn_t error = script_fault(NULL, __func__);
    if (!error) users++;
    return error;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInit(); }
nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit(); }
const char *nvmlErrorString(nvmlReturn_t error) { return "emulated NVML error"; }

nvmlReturn_t nvmlShutdown(void) {
    ENTER(NULL);
    users--;
    return 0;
}

static nvmlReturn_t copy_text(const Device *d, const char *key, const char *fallback, char *to, unsigned size) {
    char value[VALUE_SIZE];
    const char *text = script_text(d, key, value) ? value : fallback;
    if (!strcmp(text, "N/A")) return NVML_ERROR_NOT_SUPPORTED;
    return (unsigned)snprintf(to, size, "%s", text) < size ? 0 : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) {
    ENTER(NULL);
    return copy_text(NULL, "driver", "580.00", text, size);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDA_DRIVER_VERSION;
    return 0;
}

/* A device with a "mig_parent" is a MIG instance of that one. Instances come after all physical devices. */

static Device *parent_of(const Device *d) {
    int64_t index = script_number(d, "mig_parent", NOT_AVAILABLE);
    return index == NOT_AVAILABLE ? NULL : &devices[index];
}

static Device *instance_of(const Device *parent, unsigned position) {
    for (int i = 0; i < device_count; i++)
        if (parent_of(&devices[i]) == parent && position-- == 0) return &devices[i];
    return NULL;
}

static nvmlReturn_t copy_uuid(const Device *d, char *to, unsigned size) {
    char uuid[sizeof d->uuid_text];
    snprintf(uuid, sizeof uuid, "%s%s", parent_of(d) ? "MIG" : "GPU", d->uuid_text + 3);
    return copy_text(d, "uuid", uuid, to, size);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NULL);
    *count = 0;
    while (instance_of(NULL, *count))
        ++*count;
    return 0;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle) {
    if (index >= (unsigned)device_count) return NVML_ERROR_INVALID_ARGUMENT;
    ENTER(&devices[index]);
    *handle = (nvmlDevice_t)&devices[index];
    return 0;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *wanted, nvmlDevice_t *handle) {
    ENTER(NULL);
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    for (int i = 0; i < device_count; i++)
        if (!copy_uuid(&devices[i], uuid, sizeof uuid) && !strcmp(uuid, wanted))
            return nvmlDeviceGetHandleByIndex_v2(i, handle);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *handle) {
    unsigned bus;
    if (sscanf(id, "%*x:%x", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
    return nvmlDeviceGetHandleByIndex_v2(bus - 1, handle);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char *text, unsigned size) {
    ENTER_DEVICE(d, handle);
    return copy_uuid(d, text, size);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t handle, char *text, unsigned size) {
    ENTER_DEVICE(d, handle);
    return copy_text(d, "name", DEVICE_NAME, text, size);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t handle, unsigned *index) {
    ENTER_DEVICE(d, handle);
    *index = d->index;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned *count) {
    ENTER_DEVICE(d, handle);
    *count = instance_of(d, 0) ? 7 : 0;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned index, nvmlDevice_t *instance) {
    ENTER_DEVICE(d, handle);
    *instance = (nvmlDevice_t)instance_of(d, index);
    return *instance ? 0 : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t handle, nvmlDevice_t *parent) {
    ENTER_DEVICE(d, handle);
    *parent = (nvmlDevice_t)parent_of(d);
    return *parent ? 0 : NVML_ERROR_INVALID_ARGUMENT;
}

/* PyTorch insists that these exist. */

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t h, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t h, unsigned link, nvmlPciInfo_t *pci) {
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t h, nvmlGpuFabricInfoV_t *fabric) {
    fabric->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
    return 0;
}
