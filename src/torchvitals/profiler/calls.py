"""Who called what: operators within operators, runtime calls within operators, and the device work that they launch."""

import numpy as np

from torchvitals.profiler.intervals import Forest, find, lookup, total_by
from torchvitals.profiler.trace import DeviceKind, Ints, Trace

STEP = r"^ProfilerStep#\d+$"
LOADER = r"^enumerate\(DataLoader\)#|^enumerate\(DataPipe\)#"
_OPTIMIZER = r"^Optimizer\.\w+#"
COLLECTIVE = r"^(?:nccl|gloo|mpi|ucc|xccl):"
# NCCL and its kin; DeepEP and pplx for experts; NVSHMEM; and the all-reduces of vLLM, torch and Transformer Engine.
COLLECTIVE_KERNEL = (
    r"^(?:void )?(?:(?:nccl|rccl|msccl)\w*Kernel|nvshmemi?_|userbuffers_|(?:[\w:]|\(anonymous namespace\))*?"
    r"(?:(?:deep_ep|\bep)::(?:inter|intra)node(?:_ll)?::(?!get_dispatch_layout)|pplx::\w*(?:dispatch|combine)"
    r"|cross_device_reduce|(?:one_shot|two_shot|multimem)_all_(?:reduce|gather)))"
)
# The two clocks that time operators and runtime calls disagree by a few microseconds.
_CLOCK_SLACK_NS = 20_000


class CallTree:
    """The links between a trace's tables, as row numbers, and each operator's times in nanoseconds."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        operators, calls, device_ops = trace.operators, trace.calls, trace.device_ops
        self.forest = Forest(operators)
        self.is_step = trace.named(operators, STEP)
        self.is_collective = trace.named(operators, COLLECTIVE)
        # Before 2022 the profiler filed its own ranges as operators.
        marked = self.is_step | self.is_collective | trace.named(operators, f"{LOADER}|{_OPTIMIZER}")
        self.is_annotation = marked | (operators.is_annotation == 1)
        self.is_kernel = device_ops.kind == DeviceKind.KERNEL
        self.is_collective_kernel = self.is_kernel & trace.named(device_ops, COLLECTIVE_KERNEL)

        self.call_of_device_op = find(calls.correlation, device_ops.correlation)
        self.operator_of_call, self.launcher_of_device_op = self._link()
        # A collective's range only labels its kernel: the time belongs to the operator around it.
        is_label = self.is_collective & ~lookup(self.is_annotation, self.forest.parent, True)
        credited = np.where(is_label, self.forest.parent, np.arange(len(operators)))
        credited[self.is_step] = -1
        self.operator_of_device_op: Ints = lookup(credited, self.launcher_of_device_op)

        parent, count = self.forest.parent, len(operators)
        # A driver call inside a runtime call is time that the outer one already covers.
        outermost = np.where(Forest(calls).parent < 0, calls.duration, 0)
        elsewhere = total_by(parent, operators.duration, count) + total_by(self.operator_of_call, outermost, count)
        self.self_host = np.maximum(operators.duration - elsewhere, 0)
        self.self_device = total_by(self.operator_of_device_op, device_ops.duration, count)
        self.device = self.forest.with_descendants(self.self_device)
        # An operator that only calls its own overload is one call, as in `key_averages()`.
        sole_child = lookup(total_by(parent, np.ones(count), count), parent) == 1
        self.is_merged = sole_child & (lookup(operators.name, parent) == operators.name)

    def _link(self) -> tuple[Ints, Ints]:
        """The operator behind each runtime call, and behind each device op."""
        operators, calls, device_ops = self.trace.operators, self.trace.calls, self.trace.device_ops
        ids = np.where(operators.external_id > 0, operators.external_id, -1)

        # Where it has no operator's id, and in some releases always, the profiler repeats the correlation id there.
        claimed = find(ids, np.where(calls.external_id == calls.correlation, -1, calls.external_id))
        during = (lookup(operators.start, claimed) - _CLOCK_SLACK_NS <= calls.start) & (
            calls.start <= lookup(operators.end, claimed) + _CLOCK_SLACK_NS
        )
        nested = self.forest.enclosing(calls.thread, calls.start, calls.end)
        of_call = np.where((claimed >= 0) & during, claimed, nested)

        claimed = find(ids, np.where(device_ops.external_id == device_ops.correlation, -1, device_ops.external_id))
        return of_call, np.where(self.call_of_device_op >= 0, lookup(of_call, self.call_of_device_op), claimed)

    def launch_times(self) -> Ints:
        """When the host asked for each device op, or -1 if that is not in the trace."""
        by_operator = lookup(self.trace.operators.start, self.launcher_of_device_op)
        by_call = lookup(self.trace.calls.start, self.call_of_device_op)
        return np.where(by_call >= 0, by_call, by_operator)
