/* cuBLAS and cuBLASLt: each product counts as one kernel. PyTorch allocates the workspaces itself.
 * The cuBLAS headers are left out so that functions can ignore their trailing arguments. */
#include "state.h"

enum { EXECUTION_FAILED = 13 };
typedef struct {
    void *stream;
} Handle;

int cublasCreate_v2(Handle **h) {
    *h = calloc(1, sizeof **h);
    return 0;
}
int cublasDestroy_v2(Handle *h) {
    free(h);
    return 0;
}
int cublasSetStream_v2(Handle *h, void *stream) {
    h->stream = stream;
    return 0;
}

#define IGNORE(name) \
    int name(void) { return 0; }
#define GET_ZERO(name)                \
    int name(Handle *h, int *value) { \
        *value = 0;                   \
        return 0;                     \
    }
#define CREATE(name)              \
    int name(void **descriptor) { \
        *descriptor = (void *)1;  \
        return 0;                 \
    }
#define KERNEL(name) \
    int name(Handle *h) { return launch(h->stream) ? EXECUTION_FAILED : 0; }
#define ALL_TYPES(op)   \
    KERNEL(cublasS##op) \
    KERNEL(cublasD##op) \
    KERNEL(cublasC##op) \
    KERNEL(cublasZ##op)

IGNORE(cublasSetWorkspace_v2)
IGNORE(cublasSetMathMode)
IGNORE(cublasSetPointerMode_v2)
IGNORE(cublasSetSmCountTarget)
GET_ZERO(cublasGetMathMode)
GET_ZERO(cublasGetPointerMode_v2)
ALL_TYPES(gemm_v2)
ALL_TYPES(gemv_v2)
ALL_TYPES(gemmStridedBatched)
KERNEL(cublasGemmEx)
KERNEL(cublasSgemmEx)
KERNEL(cublasGemmStridedBatchedEx)
KERNEL(cublasSdot_v2)
KERNEL(cublasDdot_v2)
KERNEL(cublasDotEx)

#define DESCRIPTOR(kind)  \
    CREATE(kind##Create)  \
    IGNORE(kind##Destroy) \
    IGNORE(kind##SetAttribute)
DESCRIPTOR(cublasLtMatmulDesc)
DESCRIPTOR(cublasLtMatmulPreference)
DESCRIPTOR(cublasLtMatrixLayout)

typedef void *P;

int cublasLtMatmulAlgoGetHeuristic(P h, P op, P a, P b, P c, P d, P preference, int wanted, P results, int *found) {
    *found = 1;
    return 0;
}

int cublasLtMatmul(P h, P op, P alpha, P a, P a_layout, P b, P b_layout, P beta, P c, P c_layout, P d, P d_layout,
                   P algorithm, P workspace, size_t workspace_size, P stream) {
    return launch(stream) ? EXECUTION_FAILED : 0;
}
