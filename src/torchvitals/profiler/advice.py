"""What to try first, from one worker's figures."""

from collections.abc import Iterator

from torchvitals.profiler.trace import Row
from torchvitals.text import format_bytes

_MATRIX_OPERATORS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "_scaled_mm")


def advise(worker: Row) -> list[Row]:
    found = (*_time(worker), *_gpus(worker), *_parallelism(worker))
    return [{"kind": kind, "summary": summary, "advice": advice} for kind, summary, advice in found]


def _time(worker: Row) -> Iterator[tuple[str, str, str]]:
    step = worker["mean_step"]
    if not step["duration_us"]:
        return
    if (share := step["breakdown_us"]["dataloader"] / step["duration_us"]) > 0.05:
        in_process = any("_SingleProcessDataLoaderIter" in row["name"] for row in worker["annotations"])
        yield (
            "dataloader",
            f"{share:.0%} of a step is spent waiting for the DataLoader.",
            "It loads in the training process: set num_workers above 0."
            if in_process
            else "Raise num_workers, or make each sample cheaper to load.",
        )
    for row in worker["functions"][:1]:
        share = row["self_host_us"] / sum(each["duration_us"] for each in worker["steps"])
        # The host may be there only to wait, for the loader or the device.
        if min(share, step["breakdown_us"]["other"] / step["duration_us"]) > 0.25:
            yield (
                "python",
                f"{share:.0%} of a step is Python, in {row['name']}.",
                "Run it less often, vectorise it, or move it off the training thread.",
            )
    if (share := step["breakdown_us"]["communication"] / step["duration_us"]) > 0.10:
        yield (
            "communication",
            f"{share:.0%} of a step is communication that no kernel hides.",
            "If it is mostly waiting, look at the rank that waits least. If it is mostly transfer, accumulate "
            "gradients under no_sync(), compress them, or use a larger batch.",
        )


def _gpus(worker: Row) -> Iterator[tuple[str, str, str]]:
    peaks = {memory["device"]: memory["peak_allocated_bytes"] for memory in worker["memory"]}
    for gpu in worker["gpus"]:
        if gpu["utilization"] is not None and gpu["utilization"] < 0.5:
            yield (
                "gpu_utilization",
                f"GPU {gpu['id']} runs kernels only {gpu['utilization']:.0%} of the time.",
                "Use a larger batch, remove synchronisations such as .item(), or cut launches with torch.compile.",
            )
        peak, size = peaks.get(f"cuda:{gpu['id']}"), gpu["memory_bytes"]
        if peak and size and peak > 0.9 * size:
            yield (
                "memory",
                f"GPU {gpu['id']} peaks at {format_bytes(peak)} of {format_bytes(size)}.",
                "Checkpoint activations, use mixed precision, or use a smaller batch.",
            )
    eligible = [
        row
        for row in worker["operators"]
        if row["self_device_us"] and ("convolution" in row["name"] or row["name"][6:] in _MATRIX_OPERATORS)
    ]
    capable = any(int((gpu["compute_capability"] or "0").split(".")[0]) >= 7 for gpu in worker["gpus"])
    if capable and eligible and not any(row["tensor_core_share"] for row in eligible):
        yield (
            "tensor_cores",
            "No matrix multiplication or convolution ran a kernel that is known to use Tensor Cores.",
            "Run the model under torch.autocast, or allow TF32 on Ampere and later.",
        )


def _parallelism(worker: Row) -> Iterator[tuple[str, str, str]]:
    names = {row["name"] for row in (*worker["annotations"], *worker["operators"])}
    if "DataParallel.forward" in names:
        yield (
            "data_parallel",
            "The model uses DataParallel, which drives every GPU from one process.",
            "Use DistributedDataParallel.",
        )
    uses_nccl = any(name.startswith("nccl:") for name in names)
    if {"DistributedDataParallel.forward", "gloo:all_reduce"} <= names and worker["gpus"] and not uses_nccl:
        yield (
            "backend",
            "DistributedDataParallel reduces GPU gradients through Gloo, on the host.",
            'Pass backend="nccl" to init_process_group.',
        )
