/* Each line is "DEVICE KEY VALUE", where DEVICE is an index or "*". The last line that matches wins. */
#include "script.h"
#include <pthread.h>

bool script_text(const Device *device, const char *key, char value[VALUE_SIZE]) {
    const char *path = getenv("CUDAEMU_NVML");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return false;
    bool found = false;
    char line[VALUE_SIZE], target[8], name[128];
    while (fgets(line, sizeof line, file)) {
        int value_start;
        line[strcspn(line, "\n")] = '\0';
        if (sscanf(line, "%7s %127s %n", target, name, &value_start) != 2 || strcmp(name, key)) continue;
        if (!strcmp(target, "*") || (device && atoi(target) == device->index)) {
            strcpy(value, line + value_start);
            found = true;
        }
    }
    fclose(file);
    return found;
}

int64_t script_number(const Device *device, const char *key, int64_t fallback) {
    char value[VALUE_SIZE];
    if (!script_text(device, key, value)) return fallback;
    return strcmp(value, "N/A") ? strtoll(value, NULL, 0) : NOT_AVAILABLE;
}

static int64_t for_function(const Device *device, const char *key, const char *function) {
    char specific[128];
    snprintf(specific, sizeof specific, "%s.%s", key, function);
    return script_number(device, specific, script_number(device, key, 0));
}

int script_fault(const Device *device, const char *function) {
    /* Like the driver's lock, this one stays held in a child that is forked during a call. */
    static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
    bool shared = script_number(device, "shared_lock", 0);
    if (shared) pthread_mutex_lock(&driver_lock);
    wait_until(now_ns() + for_function(device, "delay_ms", function) * 1000000);
    if (shared) pthread_mutex_unlock(&driver_lock);
    return for_function(device, "error", function);
}
