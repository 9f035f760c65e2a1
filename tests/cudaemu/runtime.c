/* CUDA runtime: errors, devices and kernel launches. */
#include "state.h"
#include <cuda_runtime_api.h>

/* Errors. cudaGetErrorString and cudaGetErrorName are left to the real libcudart. */

static __thread cudaError_t last_error;

int fail(int error) { return last_error = error; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* Devices: the limits are those of compute capability 8.0. */

cudaError_t cudaDriverGetVersion(int *v) {
    *v = CUDA_DRIVER_VERSION;
    return 0;
}
cudaError_t cudaRuntimeGetVersion(int *v) {
    *v = CUDART_VERSION;
    return 0;
}
cudaError_t cudaGetDeviceCount(int *n) { return (*n = visible_count()) ? 0 : fail(cudaErrorNoDevice); }
cudaError_t cudaGetDevice(int *i) {
    *i = current_ordinal;
    return visible_count() ? 0 : fail(cudaErrorNoDevice);
}
cudaError_t cudaDeviceCanAccessPeer(int *can, int a, int b) {
    *can = 0;
    return 0;
}

cudaError_t cudaSetDevice(int ordinal) { /* creates the context, as it has since CUDA 12 */
    if (!visible(ordinal)) return fail(cudaErrorInvalidDevice);
    current_ordinal = ordinal;
    NEED_CONTEXT(d);
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int ordinal) {
    Device *d = visible(ordinal);
    if (!d) return fail(cudaErrorInvalidDevice);
    *p = (struct cudaDeviceProp){.name = DEVICE_NAME,
                                 .major = 8,
                                 .minor = 0,
                                 .totalGlobalMem = d->capacity,
                                 .pciBusID = d->index + 1,
                                 .multiProcessorCount = 108,
                                 .warpSize = 32,
                                 .maxThreadsPerBlock = 1024,
                                 .maxThreadsPerMultiProcessor = 2048,
                                 .maxBlocksPerMultiProcessor = 32,
                                 .maxThreadsDim = {1024, 1024, 64},
                                 .maxGridSize = {INT32_MAX, 65535, 65535},
                                 .sharedMemPerBlock = 48 << 10,
                                 .sharedMemPerBlockOptin = 163 << 10,
                                 .sharedMemPerMultiprocessor = 164 << 10,
                                 .regsPerBlock = 65536,
                                 .regsPerMultiprocessor = 65536,
                                 .totalConstMem = 65536,
                                 .l2CacheSize = 40 << 20,
                                 .memoryBusWidth = 5120,
                                 .unifiedAddressing = 1,
                                 .memoryPoolsSupported = 1};
    memcpy(&p->uuid, d->uuid, sizeof d->uuid);
    return 0;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal) {
    struct cudaDeviceProp p;
    if (cudaGetDeviceProperties(&p, ordinal)) return cudaErrorInvalidDevice;
    switch (attribute) {
#define MAP(name, field) \
    case cudaDevAttr##name: *value = p.field; break
        MAP(ComputeCapabilityMajor, major);
        MAP(ComputeCapabilityMinor, minor);
        MAP(MultiProcessorCount, multiProcessorCount);
        MAP(WarpSize, warpSize);
        MAP(MaxThreadsPerBlock, maxThreadsPerBlock);
        MAP(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor);
        MAP(MaxGridDimX, maxGridSize[0]);
        MAP(MaxGridDimY, maxGridSize[1]);
        MAP(MaxGridDimZ, maxGridSize[2]);
        MAP(MaxSharedMemoryPerBlock, sharedMemPerBlock);
        MAP(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin);
        MAP(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor);
        MAP(MemoryPoolsSupported, memoryPoolsSupported);
    default: *value = 0;
    }
    return 0;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int ordinal) {
    if (!visible(ordinal)) return fail(cudaErrorInvalidDevice);
    snprintf(text, size, PCI_FORMAT, visible(ordinal)->index + 1);
    return 0;
}

/* Kernels: nothing is loaded or run. The __cuda* functions are what nvcc's generated code calls. */

static __thread struct {
    dim3 grid, block;
    size_t shared;
    void *stream;
} configuration;

void **__cudaRegisterFatBinary(void *binary) {
    static void *handle;
    return &handle;
}
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return 0;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    configuration = (typeof(configuration)){grid, block, shared, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = configuration.grid;
    *block = configuration.block;
    *shared = configuration.shared;
    *stream = configuration.stream;
    return 0;
}

cudaError_t __cudaLaunchKernel(void *k, dim3 g, dim3 b, void **args, size_t shared, cudaStream_t s) {
    return launch(s);
}
cudaError_t cudaLaunchKernel(const void *f, dim3 g, dim3 b, void **args, size_t shared, cudaStream_t s) {
    return launch(s);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *c, const void *f, void **args) { return launch(c->stream); }
cudaError_t cudaFuncSetAttribute(const void *f, enum cudaFuncAttribute a, int value) { return 0; }

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *a, const void *f) {
    *a = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024,
                                     .numRegs = 32,
                                     .ptxVersion = 80,
                                     .binaryVersion = 80,
                                     .maxDynamicSharedSizeBytes = 48 << 10};
    return 0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *n, const void *f, int block, size_t shared,
                                                                   unsigned flags) {
    *n = 2;
    return 0;
}
