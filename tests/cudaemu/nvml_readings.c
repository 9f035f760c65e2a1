/* NVML: readings. Each has a default, which follows the emulated device, and a key that overrides it. */
#include "nvml_entry.h"
#include <stdlib.h>
#include <unistd.h>

#define NEIGHBOUR_PID 4194305 /* above Linux's largest pid */
#define MAX_PROCESSES 32

#define READ(target, d, key, fallback)                               \
    do {                                                             \
        int64_t value = script_number(d, key, fallback);             \
        if (value == NOT_AVAILABLE) return NVML_ERROR_NOT_SUPPORTED; \
        target = value;                                              \
    } while (0)

static bool busy(const Device *d) { return d->busy_until > now_ns(); }

/* Since the last reading, as NVML's is over its last sample period. */
static unsigned busy_per_cent(const Device *d) {
    static int64_t times[MAX_DEVICES], work[MAX_DEVICES];
    int64_t now = now_ns(), ahead = d->busy_until - now, done = d->queued_ns - (ahead > 0 ? ahead : 0);
    int64_t i = d - devices, share = times[i] ? 100 * (done - work[i]) / (now - times[i] + 1) : 100 * busy(d);
    times[i] = now, work[i] = done;
    return share < 0 ? 0 : share > 100 ? 100 : share;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory) {
    ENTER_DEVICE(d, handle);
    READ(memory->total, d, "memory_total", d->capacity);
    READ(memory->free, d, "memory_free", free_bytes(d));
    memory->used = memory->total - memory->free; /* version 1 counts the driver's reserve as used */
    return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory) {
    ENTER_DEVICE(d, handle);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    READ(memory->total, d, "memory_total", d->capacity);
    READ(memory->free, d, "memory_free", free_bytes(d));
    READ(memory->reserved, d, "memory_reserved", 0);
    READ(memory->used, d, "memory_used", memory->total - memory->free - memory->reserved);
    return 0;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *rates) {
    ENTER_DEVICE(d, handle);
    rates->memory = 0;
    READ(rates->gpu, d, "utilization", busy_per_cent(d));
    return 0;
}

/* Performance counters. A sample is the device that it was taken of, and the keys give the per cents. */
nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t handle, nvmlGpmSupport_t *support) {
    ENTER_DEVICE(d, handle);
    READ(support->isSupportedDevice, d, "gpm", 1);
    return 0;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    *sample = calloc(1, sizeof(Device *));
    return 0;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t handle, nvmlGpmSample_t sample) {
    ENTER_DEVICE(d, handle);
    *(Device **)sample = d;
    return 0;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    ENTER_DEVICE(d, *(Device **)request->sample1);
    if (request->version != NVML_GPM_METRICS_GET_VERSION || *(Device **)request->sample2 != d)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlGpmMetric_t *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        bool sm = metric->metricId == NVML_GPM_METRIC_SM_UTIL;
        metric->nvmlReturn = sm || metric->metricId == NVML_GPM_METRIC_ANY_TENSOR_UTIL ? 0 : NVML_ERROR_NOT_SUPPORTED;
        READ(metric->value, d, sm ? "sm_activity" : "tensor_activity", (sm ? 80 : 40) * busy(d));
    }
    return 0;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t handle, unsigned *milliwatts) {
    ENTER_DEVICE(d, handle);
    READ(*milliwatts, d, "power_mw", busy(d) ? 300000 : 60000);
    return 0;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t handle, unsigned *milliwatts) {
    ENTER_DEVICE(d, handle);
    READ(*milliwatts, d, "power_limit_mw", 400000);
    return 0;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t handle, unsigned *milliwatts) {
    return nvmlDeviceGetEnforcedPowerLimit(handle, milliwatts);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t handle, unsigned *milliwatts) {
    ENTER_DEVICE(d, handle);
    READ(*milliwatts, d, "default_power_limit_mw", script_number(d, "power_limit_mw", 400000));
    return 0;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t handle, unsigned long long *millijoules) {
    ENTER_DEVICE(d, handle);
    READ(*millijoules, d, "energy_mj", now_ns() / 10000); /* 100 W since the machine started */
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t handle, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    ENTER_DEVICE(d, handle);
    READ(*celsius, d, "temperature", 45);
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t handle, nvmlTemperature_t *reading) {
    ENTER_DEVICE(d, handle);
    READ(reading->temperature, d, "temperature", 45);
    return 0;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t handle, nvmlClockType_t type, unsigned *megahertz) {
    ENTER_DEVICE(d, handle);
    READ(*megahertz, d, type == NVML_CLOCK_MEM ? "memory_mhz" : "sm_mhz", 1410);
    return 0;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t handle, nvmlClockType_t type, unsigned *megahertz) {
    ENTER_DEVICE(d, handle);
    READ(*megahertz, d, type == NVML_CLOCK_MEM ? "max_memory_mhz" : "max_sm_mhz", 1410);
    return 0;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t handle, unsigned long long *mask) {
    ENTER_DEVICE(d, handle);
    READ(*mask, d, "throttle_reasons", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t handle, unsigned long long *mask) {
    ENTER_DEVICE(d, handle);
    READ(*mask, d, "throttle_reasons", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t handle, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    ENTER_DEVICE(d, handle);
    READ(*count, d, type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "ecc_corrected" : "ecc_uncorrected", 0);
    return 0;
}

static nvmlReturn_t read_field(const Device *d, unsigned field, unsigned long long *count) {
    switch (field) {
    case NVML_FI_DEV_PCIE_COUNT_TX_BYTES: READ(*count, d, "pcie_tx_bytes", 0); return 0;
    case NVML_FI_DEV_PCIE_COUNT_RX_BYTES: READ(*count, d, "pcie_rx_bytes", 0); return 0;
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX: READ(*count, d, "nvlink_tx_kib", 0); return 0;
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: READ(*count, d, "nvlink_rx_kib", 0); return 0;
    default: return NVML_ERROR_NOT_SUPPORTED;
    }
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t handle, int count, nvmlFieldValue_t *fields) {
    ENTER_DEVICE(d, handle);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn = read_field(d, field->fieldId, &field->value.ullVal);
    }
    return 0;
}

/* Events. A set follows one device, and delivers an XID event each time that "xid_errors" grows by one. */

struct nvmlEventSet_st {
    Device *device;
    int64_t delivered;
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(NULL);
    *set = calloc(1, sizeof **set);
    return 0;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return 0;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t handle, unsigned long long types, nvmlEventSet_t set) {
    ENTER_DEVICE(d, handle);
    set->device = d;
    return script_number(d, "xid_errors", 0) == NOT_AVAILABLE ? NVML_ERROR_NOT_SUPPORTED : 0;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    ENTER_DEVICE(d, set->device);
    if (set->delivered >= script_number(d, "xid_errors", 0)) return NVML_ERROR_TIMEOUT;
    set->delivered++;
    *event = (nvmlEventData_t){.device = (nvmlDevice_t)d, .eventType = nvmlEventTypeXidCriticalError};
    event->eventData = script_number(d, "xid", 31);
    return 0;
}

/* Processes: "PID:BYTES:PERCENT ..." under the key "processes", else the neighbour and this process. */

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned percent;
} Process;

static unsigned list_processes(const Device *d, Process list[MAX_PROCESSES]) {
    unsigned count = 0;
    char text[VALUE_SIZE], *rest = text, *entry;
    if (script_text(d, "processes", text)) {
        while (count < MAX_PROCESSES && (entry = strsep(&rest, " ")))
            if (sscanf(entry, "%u:%llu:%u", &list[count].pid, &list[count].bytes, &list[count].percent) == 3) count++;
        return count;
    }
    if (d->other) list[count++] = (Process){NEIGHBOUR_PID, d->other, 0};
    if (d->has_context) list[count++] = (Process){getpid(), d->own, busy(d) ? 100 : 0};
    return count;
}

#define PROCESS_LIST(name, Info)                                                    \
    nvmlReturn_t name(nvmlDevice_t handle, unsigned *count, Info *list) {           \
        ENTER_DEVICE(d, handle);                                                    \
        Process found[MAX_PROCESSES];                                               \
        unsigned room = *count;                                                     \
        *count = list_processes(d, found);                                          \
        if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;                     \
        for (unsigned i = 0; i < *count; i++)                                       \
            list[i] = (Info){.pid = found[i].pid, .usedGpuMemory = found[i].bytes}; \
        return 0;                                                                   \
    }
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses, nvmlProcessInfo_v1_t) /* for PyTorch's OOM message */
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t) /* for pynvml */

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since) {
    ENTER_DEVICE(d, handle);
    Process found[MAX_PROCESSES];
    unsigned room = samples ? *count : 0;
    *count = list_processes(d, found);
    if (!*count) return NVML_ERROR_NOT_FOUND;
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        samples[i] = (nvmlProcessUtilizationSample_t){found[i].pid, now_ns() / 1000, .smUtil = found[i].percent};
    return 0;
}
