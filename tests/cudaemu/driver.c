/* CUDA driver (libcuda.so.1): contexts, run-time compiled kernels and virtual memory management. */
#include "state.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* PyTorch resolves its whole driver table up front, so unknown names fail only when called. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *status) {
    *function = dlsym(RTLD_DEFAULT, name) ?: (void *)unsupported;
    if (status) *status = cudaDriverEntryPointSuccess;
    return 0;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "driver call failed or is not emulated";
    return 0;
}

CUresult cuInit(unsigned flags) { return visible_count() ? 0 : CUDA_ERROR_NO_DEVICE; }
CUresult cuDeviceGet(CUdevice *d, int ordinal) {
    *d = ordinal;
    return visible(ordinal) ? 0 : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute a, CUdevice d) { /* both APIs number them alike */
    return cudaDeviceGetAttribute(value, (enum cudaDeviceAttr)a, d) ? CUDA_ERROR_INVALID_DEVICE : 0;
}

/* A context handle is its Device. */

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    if (!visible(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *active = visible(ordinal)->has_context;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
    return (*context = (CUcontext)with_context(visible(ordinal))) ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    Device *d = visible(current_ordinal);
    *context = d && d->has_context ? (CUcontext)d : NULL;
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    for (int i = 0; i < visible_count(); i++)
        if (visible(i) == (Device *)context) current_ordinal = i;
    return 0;
}

/* Kernels that PyTorch compiles at run time with the real NVRTC, which crashes if cuGetExportTable is absent. */

CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = (CUmodule)1;
    return 0;
}
CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) {
    *f = (CUfunction)1;
    return 0;
}
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream s, void **args, void **extra) {
    return launch(s);
}

/* Expandable segments: cuMemCreate takes the bytes, mapping them is free. */

typedef struct {
    Device *device;
    size_t size;
} Pages;

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *p, CUmemAllocationGranularity_flags f) {
    *size = 2 * MIB;
    return 0;
}

CUresult cuMemAddressReserve(CUdeviceptr *p, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return (*p = (CUdeviceptr)reserve_addresses(size)) ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *p,
                     unsigned long long flags) {
    Device *d = with_context(visible(p->location.id));
    if (!d) return visible(p->location.id) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_DEVICE;
    if (!take_bytes(d, size)) {
        d->failed_mallocs++;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    d->mallocs++;
    Pages *pages = malloc(sizeof *pages);
    *pages = (Pages){d, size};
    *handle = (uintptr_t)pages;
    return 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    Pages *pages = (Pages *)handle;
    pages->device->own -= pages->size;
    pages->device->frees++;
    free(pages);
    return 0;
}

CUresult cuMemAddressFree(CUdeviceptr p, size_t size) {
    munmap((void *)p, size);
    return 0;
}
CUresult cuMemMap(CUdeviceptr p, size_t n, size_t offset, CUmemGenericAllocationHandle h, unsigned long long f) {
    return 0;
}
CUresult cuMemUnmap(CUdeviceptr p, size_t n) { return 0; }
CUresult cuMemSetAccess(CUdeviceptr p, size_t n, const CUmemAccessDesc *access, size_t count) { return 0; }
