"""Kernels, by name and by operator and launch shape, and how well they fill each GPU."""

import numpy as np

from torchvitals.profiler.calls import CallTree
from torchvitals.profiler.intervals import Cover, Groups, lookup
from torchvitals.profiler.rows import largest_first, ratio, rows_of, texts
from torchvitals.profiler.steps import Steps
from torchvitals.profiler.trace import Ints, Mask, Row, Trace, entry

# A trace has no counter for this, but libraries put the matrix instruction or its tile in the kernel's name: cuBLAS,
# cuDNN, CUTLASS and FlashAttention on NVIDIA, and Tensile and Composable Kernel for AMD's Matrix Cores.
# Others have only their kind in it: products of narrow types, and attention without its helpers.
_TENSOR_CORE = (
    r"^(?!.*(?:_ffma|Simt|_simt|(?:Pre|Post)process|FlashAttnFwdCombine)).*?(?:[hsic](?:884|1688|16816|8816)|16816|[hi]mma|xmma_|wmma|gmma|tensorop|nvjet_|flash_(?:fwd|bwd)"
    r"|fmha|_sdpa_|_MI\d+x\d+|mfma|[Xx]dl|[GU]MMA|MMA_Atom|TensorOp|FlashAttn(?:Fwd|Bwd)|compute_attn"
    r"|^_attn_(?:fwd|bwd)$|(?:fp8|bf16|fp16)\w*(?:_gemm|::Gemm)|marlin)"
)


def uses_tensor_cores(tree: CallTree) -> Mask:
    used: Mask = tree.is_kernel & tree.trace.named(tree.trace.device_ops, _TENSOR_CORE)
    return used


def _launch_figure(trace: Trace, name: str) -> np.ndarray:
    """A figure of each device op's launch, NaN where the trace has none, as on AMD."""
    return np.array([getattr(launch, name) for launch in trace.launches], float)[trace.device_ops.launch]


def kernel_rows(tree: CallTree, tensor_cores: Mask, by_launch: bool) -> list[Row]:
    trace, chosen = tree.trace, tree.is_kernel
    kernels = trace.device_ops.take(chosen)
    operator = lookup(trace.operators.name, tree.operator_of_device_op[chosen])
    groups = Groups(kernels.name, operator, kernels.launch) if by_launch else Groups(kernels.name)
    duration, first = kernels.duration, groups.first

    def mean(name: str) -> np.ndarray:
        values = _launch_figure(trace, name)[chosen]
        weight = np.where(np.isnan(values), 0, np.maximum(duration, 1))
        return ratio(groups.total(np.nan_to_num(values) * weight), groups.total(weight))

    launches = texts(trace.launches, kernels.launch[first])
    details = {"operator": texts(trace.names, operator[first])} | {
        name: [getattr(launch, name) for launch in launches]
        for name in ("grid", "block", "registers_per_thread", "shared_memory_bytes")
    }
    total = groups.total(duration)
    return rows_of(
        largest_first(total),
        name=texts(trace.names, kernels.name[first]),
        **(details if by_launch else {}),
        calls=groups.sizes(),
        total_us=total,
        mean_us=total / groups.sizes(),
        min_us=groups.reduce(np.minimum, duration),
        max_us=groups.reduce(np.maximum, duration),
        tensor_cores=tensor_cores[chosen][first],
        blocks_per_sm=mean("blocks_per_sm"),
        occupancy=mean("occupancy"),
    )


def _filled_ns(start: Ints, end: Ints, blocks_per_sm: np.ndarray) -> float:
    """The time integral of the running kernels' blocks per SM, capped at 1."""
    times, changes = np.concatenate([start, end]), np.concatenate([blocks_per_sm, -blocks_per_sm])
    order = np.argsort(times, kind="stable")
    return float((np.cumsum(changes[order])[:-1].clip(0, 1) * np.diff(times[order])).sum())


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole > 0 else None


def gpu_rows(tree: CallTree, steps: Steps, tensor_cores: Mask) -> list[Row]:
    trace, device_ops = tree.trace, tree.trace.device_ops
    first, last = steps.start[:1], steps.end[steps.complete][-1:]
    span = int(last[0] - first[0])
    start, end = device_ops.start.clip(first, last), device_ops.end.clip(first, last)
    blocks, occupancy = _launch_figure(trace, "blocks_per_sm"), _launch_figure(trace, "occupancy")
    duration, rows = end - start, []
    for device in sorted(set(device_ops.device[tree.is_kernel].tolist())):
        ours = tree.is_kernel & (device_ops.device == device)
        sized, rated = ours & ~np.isnan(blocks), ours & ~np.isnan(occupancy)
        properties = trace.device_properties(device)
        major, minor = entry(properties, "computeMajor", int), entry(properties, "computeMinor", int)
        filled = _filled_ns(start[sized], end[sized], np.minimum(blocks[sized], 1))
        rows.append(
            {
                "id": device,
                "name": entry(properties, "name", str) or None,
                "memory_bytes": entry(properties, "totalGlobalMem", int),
                "compute_capability": None if major is None else f"{major}.{minor or 0}",
                "utilization": _share(Cover.where(device_ops, ours).within(first, last)[0], span),
                "sm_efficiency": _share(filled, span) if sized.any() else None,
                "occupancy": _share((occupancy[rated] * duration[rated]).sum(), duration[rated].sum()),
                "tensor_core_share": _share(duration[ours & tensor_cores].sum(), duration[ours].sum()),
            }
        )
    return rows
