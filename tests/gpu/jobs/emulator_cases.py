"""What other tests take for granted of the emulator. It prints the names of the cases that held."""

import json
import threading

import cudaemu
import pynvml
import torch
from torch import nn

MIB = 2**20


def mebibytes(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


def message_of(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def contexts_appear_on_use():
    tensor = mebibytes(4)
    assert torch.cuda.memory_allocated() == tensor.numel()
    assert (cudaemu.get("contexts", 0), cudaemu.get("contexts", 1)) == (1, 0)
    torch.cuda.mem_get_info(1)
    assert cudaemu.get("contexts", 1) == 1


def the_allocator_retries_and_fails():
    mebibytes(1000)
    mebibytes(1200)  # fits only once the cache is flushed
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
    assert "Tried to allocate 1.95 GiB" in message_of(torch.OutOfMemoryError, mebibytes, 2000)


def the_cache_fragments():
    mebibytes(1600)
    kept = [mebibytes(100) for _ in range(16)][::2]
    assert "800.00 MiB is reserved by PyTorch but unallocated" in message_of(torch.OutOfMemoryError, mebibytes, 200)
    assert torch.cuda.memory_stats()["inactive_split_bytes.all.current"] == len(kept) * 100 * MIB


def nvml_agrees_with_cuda():
    pynvml.nvmlInit()
    cudaemu.put("other", 1000 * MIB)
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
    assert (memory.free, memory.total) == torch.cuda.mem_get_info(0) == (748 * MIB, 2048 * MIB)
    cudaemu.put("other", 0)


def events_follow_the_queue_and_waits_are_counted():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    tensor = mebibytes(1)
    start.record()
    cudaemu.put("enqueue_ns", 200e6)
    end.record()
    assert cudaemu.get("stream_syncs") == 0
    tensor[0].item()
    assert cudaemu.get("stream_syncs") == 1 and start.elapsed_time(end) >= 200


def a_query_from_another_thread_breaks_a_capture():
    model, batch, event = nn.Linear(8, 8).cuda(), torch.zeros(4, 8, device="cuda"), torch.cuda.Event()
    event.record()
    threading.excepthook = lambda arguments: None

    def capture():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            model(batch)
            intruder = threading.Thread(target=event.query)
            intruder.start()
            intruder.join()

    assert "previous error during capture" in message_of(RuntimeError, capture)
    assert cudaemu.get("queries_in_capture") == 1


held = []
for case in (
    contexts_appear_on_use,
    the_allocator_retries_and_fails,
    the_cache_fragments,
    nvml_agrees_with_cuda,
    events_follow_the_queue_and_waits_are_counted,
    a_query_from_another_thread_breaks_a_capture,
):
    torch.cuda.empty_cache()
    case()
    held.append(case.__name__)
print(json.dumps(held))
