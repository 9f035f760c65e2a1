"""One table of every telemetry name and unit. The names are frozen; the docs are checked against them."""

from typing import Literal, NamedTuple

SCOPE = "torchvitals"

# Resource attributes.
RUN_ID = "torch.run.id"
RUN_ATTEMPT = "torch.run.attempt"
RANK = "dl.rank"
LOCAL_RANK = "dl.local_rank"
WORLD_SIZE = "dl.world_size"
SHARED_WEIGHTS = "torch.run.shared_weights"  # true in processes that train one model in shared memory

# Resource attributes of `torchvitals watch`.
WATCH = "torch.watch"  # "command" or "pid"
HOST_CORES = "torch.host.cpu.count"
HOST_CPU_LIMIT = "torch.host.cpu.limit"
HOST_MEMORY = "torch.host.memory.size"
HOST_MEMORY_LIMIT = "torch.host.memory.limit"
GPU_NAMES = "torch.gpu.names"
GPU_DRIVER = "hw.driver_version"
CUDA_VERSION = "torch.gpu.cuda.version"

# Attributes of metrics, spans and events.
MODE = "torch.mode"
PHASE = "torch.phase"
STATE = "torch.run.state"
STATISTIC = "torch.statistic"
PIPELINE_RANK = "torch.pipeline.rank"
XID = "torch.gpu.xid"
STEP_NUMBER = "torch.step.number"
STEP_KEPT = "torch.step.kept"
STEP_DEVICE_TIME = "torch.step.device_time"
BATCH_SIZE = "torch.batch.size"
CALLS = "torch.calls"
INPUT_SHAPES = "torch.input.shapes"
LEARNING_RATE = "torch.optimizer.learning_rate"
UPDATE_SKIPPED = "torch.optimizer.skipped"
MODULE_PATH = "torch.module.path"
POOL = "torch.memory.pool"
FINDING_KIND = "torch.finding.kind"
FINDING_SEVERITY = "torch.finding.severity"
FINDING_STATE = "torch.finding.state"
RECOMPILE = "torch.compile.recompile"
COMPILE_FUNCTION = "torch.compile.function"
COMPILE_REASON = "torch.compile.reason"
COMPILE_SECONDS = "torch.compile.seconds"
CHECKPOINT_ACTION = "torch.checkpoint.action"
CHECKPOINT_SECONDS = "torch.checkpoint.seconds"
CHECKPOINT_STEPS = "torch.checkpoint.steps"
CHECKPOINT_MODIFIED = "torch.checkpoint.modified"
GROUP = "torch.collective.group"
COLLECTIVE = "torch.collective.name"
FINGERPRINT_OF = "torch.fingerprint.of"
UNUSUAL = "torch.collective.unusual"
PERSISTENT = "torch.loader.persistent"
THREAD_STATE = "torch.thread.state"
WORKER_ID = "torch.loader.worker.id"
CLOCK_DOMAIN = "torch.gpu.clock.domain"
THROTTLE_REASON = "torch.gpu.throttle.reason"
HW_ID = "hw.id"
HW_NAME = "hw.name"
HW_TYPE = "hw.type"
GPU_TASK = "hw.gpu.task"
DIRECTION = "network.io.direction"
ERROR_TYPE = "error.type"
CPU_MODE = "cpu.mode"
PID = "process.pid"
EXECUTABLE = "process.executable.name"

# Attribute values.
MODES = ("train", "eval")
PHASES = (
    "data",
    "forward",
    "backward",
    "optimizer",
    "inference",
    "replay",
    "communication",
    "checkpoint",
    "compile",
    "gc",
    "startup",
    "other",
)
COMPUTE_PHASES = PHASES[1:6]
STATES = ("starting", "running", "finished", "failed")
THREAD_STATES = ("running", "waiting")
POOLS = ("device", "host", "shm")
SEVERITIES = ("info", "warning", "critical")
CLOCK_DOMAINS = ("sm", "memory")
THROTTLE_REASONS = ("power_cap", "power_brake", "thermal", "hw_slowdown")
GPU_ERROR_TYPES = ("ecc_corrected", "ecc_uncorrected", "xid", "lost")

# Events: log records with an event name.
OOM_EVENT = "torch.oom"
FINDING_EVENT = "torch.finding"
FINDING_UPDATE_EVENT = "torch.finding.update"
RECOMPILE_EVENT = "torch.recompile"
DETAIL_EVENT = "torch.detail"
STRETCH_EVENT = "torch.stretch"
LINES_EVENT = "torch.lines"
CAPTURE_EVENT = "torch.capture"
CHECKPOINT_EVENT = "torch.checkpoint"
SETUP_EVENT = "torch.setup"

STEP_BUCKETS = (
    *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0),
)

Instrument = Literal["counter", "updowncounter", "gauge", "histogram"]


class Metric(NamedTuple):
    name: str
    instrument: Instrument
    unit: str
    description: str
    attributes: tuple[str, ...]

    @property
    def prometheus_name(self) -> str:
        """The name under Prometheus's default OTLP translation."""
        name = self.name.replace(".", "_")
        suffix = _PROMETHEUS_UNITS.get(self.unit, "ratio" if self.unit == "1" and self.instrument == "gauge" else "")
        if suffix and suffix not in name.split("_"):
            name += f"_{suffix}"
        return f"{name}_total" if self.instrument == "counter" else name


_PROMETHEUS_UNITS = {"s": "seconds", "By": "bytes", "W": "watts", "J": "joules", "Cel": "celsius", "Hz": "hertz"}

METRICS: dict[str, Metric] = {}


def _metric(name: str, instrument: Instrument, unit: str, description: str, *attributes: str) -> str:
    METRICS[name] = Metric(name, instrument, unit, description, attributes)
    return name


# fmt: off
# Training.
STEPS = _metric("torch.steps", "counter", "{step}", "Steps completed", MODE)
STEP_DURATION = _metric("torch.step.duration", "histogram", "s", "Wall time of a step", MODE)
STEADY_STEP = _metric("torch.step.steady_time", "gauge", "s", "Step time in the current stretch, without warm-up and compilation", MODE, STATISTIC)
LOOP_TIME = _metric("torch.loop.time", "counter", "s", "Wall time from the start of the loop to the end of the latest step of this mode", MODE)
STRETCH = _metric("torch.run.stretch", "gauge", "{stretch}", "The number of the current stretch; a new model and optimizer start the next")
PHASE_TIME = _metric("torch.phase.time", "counter", "s", "Exclusive host time; the phases add up to the wall clock", PHASE)
PHASE_DEVICE_TIME = _metric("torch.phase.device_time", "counter", "s", "Time on the device's clock, scaled up from the timed steps; under `data`, the device was idle", PHASE)
USEFUL_TIME = _metric("torch.goodput.time", "counter", "s", "Time that train steps spent computing, on the device's clock where there is one; its rate is goodput")
SAMPLES = _metric("torch.samples", "counter", "{sample}", "Samples that this rank processed; of ranks that share their batches, only the first counts them", MODE)
UNSIZED_STEPS = _metric("torch.steps.unsized", "counter", "{step}", "Steps whose samples could not be counted; exported from 0, with `torch.samples`", MODE)
TOKENS = _metric("torch.tokens", "counter", "{token}", "Tokens in those samples, padding included", MODE)
PADDING = _metric("torch.tokens.padding", "counter", "{token}", "Those tokens that their attention mask leaves out", MODE)
INPUT_ELEMENTS = _metric("torch.input.elements", "counter", "{element}", "Elements of the models' first inputs, which tell larger steps from slower ones", MODE)
GENERATIONS = _metric("torch.generation.calls", "counter", "{call}", "Calls of a model's `generate`")
GENERATION_TIME = _metric("torch.generation.time", "counter", "s", "Time in those calls")
NEW_TOKENS = _metric("torch.generation.tokens", "counter", "{token}", "New tokens that they returned, with the padding of rows that ended early")
FIRST_TOKEN_TIME = _metric("torch.generation.first_token.time", "counter", "s", "The sum of their times to the first new token")
FLOPS = _metric("torch.flops", "counter", "{flop}", "Model FLOPs of this rank's train steps, scaled up from the counted ones")
STEP_FLOPS = _metric("torch.step.flops", "gauge", "{flop}", "Their mean for a step of the current stretch")
PEAK_FLOPS = _metric("torch.flops.peak", "gauge", "{flop}", "What this rank's device could do in a second, dense, at the precision in use")
MFU = _metric("torch.mfu", "gauge", "1", "Model FLOPs a second over that peak, in the last half minute or ten steps")
PARAMETERS = _metric("torch.model.parameters", "gauge", "{parameter}", "Parameters of the models that this rank called", PIPELINE_RANK)
TRAINABLE = _metric("torch.model.trainable_parameters", "gauge", "{parameter}", "Those of them that require gradients", PIPELINE_RANK)
CHECKPOINTS = _metric("torch.checkpoints", "counter", "{checkpoint}", "Checkpoints saved; saves with no compute between them are one")
COMPILATIONS = _metric("torch.compilations", "counter", "{compilation}", "Frames compiled by `torch.compile`", RECOMPILE)
LOADER_WORKERS = _metric("torch.loader.workers", "gauge", "{worker}", "`num_workers` of the loader that feeds train steps")
LOADER_START_TIME = _metric("torch.loader.start.time", "counter", "s", "The part of `data` that went to starting and ending passes over a loader, their first batches included", PERSISTENT)
WORKER_MEMORY = _metric("torch.loader.worker.memory", "gauge", "By", "Memory that only this loader worker holds", WORKER_ID)
WORKER_CPU = _metric("torch.loader.worker.cpu.time", "counter", "s", "CPU time of a loader worker, summed over epochs", WORKER_ID)

# For alerts.
RUN_STATE = _metric("torch.run.state", "gauge", "{state}", "1 for the current state, 0 for the other three", STATE)
STEP_AGE = _metric("torch.step.age", "gauge", "s", "Time since the last step ended, or since the start")
CHECKPOINT_AGE = _metric("torch.checkpoint.age", "gauge", "s", "Time since this process last saved a checkpoint, or since its first train step; the least over ranks is the work at risk")
PAUSE = _metric("torch.pause", "gauge", "1", "Time without a call into torch, over the stall limit")
COLLECTIVE_WAITING = _metric("torch.collective.waiting", "gauge", "{collective}", "1 for the oldest unfinished collective; only in a long pause", GROUP, COLLECTIVE, UNUSUAL)
COLLECTIVE_REACHED = _metric("torch.collective.reached", "gauge", "{collective}", "The number of that collective, or of the last to finish, in up to 17 process groups; only in a long pause", GROUP)
VOIDED_TIME = _metric("torch.goodput.voided", "counter", "s", "The part of `torch.goodput.time` that came after training broke, and before that was noticed")
SKIPPED_UPDATES = _metric("torch.updates.skipped", "counter", "{update}", "Updates that `GradScaler` skipped")
NONFINITE_UPDATES = _metric("torch.updates.nonfinite", "counter", "{update}", "Updates whose loss, gradient norm or weights were NaN or infinite")
CURRENT_RATE = _metric("torch.learning_rate", "gauge", "{value}", "Of the first optimizer's first group")
LOSS = _metric("torch.loss", "gauge", "{value}", "Recent mean of what `backward` was called on, summed over an update; only with `EXPORT_VALUES`")
GRADIENT_NORM = _metric("torch.gradient.norm", "gauge", "{value}", "Recent mean of the norm that the job's clipping computed; only with `EXPORT_VALUES`")
FINGERPRINT = _metric("torch.fingerprint", "gauge", "{value}", "Under DDP: an update's number times 2^24, plus a hash of the `weights` or the `batches` at it", FINGERPRINT_OF, GROUP)
FINDING_ACTIVE = _metric("torch.finding.active", "gauge", "{finding}", "1 while a warning or critical finding of this kind holds, else 0", FINDING_KIND)
OOM_ERRORS = _metric("torch.oom.errors", "counter", "{error}", "Out-of-memory errors, caught or not; exported from 0")

# Memory pools. Series of the device pool carry hw.id.
OOM_RISK = _metric("torch.oom.risk", "gauge", "1", "0 to 1; at 0.8 or more, someone should act", POOL, HW_ID)
OOM_ETA = _metric("torch.oom.eta", "gauge", "s", "Time to OOM; only while memory is growing", POOL, HW_ID)
HEADROOM = _metric("torch.memory.headroom", "gauge", "By", "What the job could still allocate at its recent peak", POOL, HW_ID)
MEMORY_USAGE = _metric("torch.memory.usage", "gauge", "By", "Memory in use that counts against the limit, caches left out", POOL, HW_ID)
MEMORY_LIMIT = _metric("torch.memory.limit", "gauge", "By", "The ceiling on that usage", POOL, HW_ID)

# PyTorch's device allocator.
ALLOCATED = _metric("torch.allocator.allocated", "gauge", "By", "Bytes in live tensors", HW_ID)
RESERVED = _metric("torch.allocator.reserved", "gauge", "By", "Bytes taken from the driver, cache included", HW_ID)
ACTIVE = _metric("torch.allocator.active", "gauge", "By", "Bytes allocated, or freed but still in use by a stream", HW_ID)
ALLOCATOR_PEAK = _metric("torch.allocator.peak", "gauge", "By", "Most bytes seen allocated; it does not fall when the job resets its statistics", HW_ID)
RESERVED_PEAK = _metric("torch.allocator.reserved_peak", "gauge", "By", "Most bytes seen reserved; it does not fall either", HW_ID)
FRAGMENTATION = _metric("torch.allocator.fragmentation", "gauge", "1", "Share of reserved bytes that is free inside split blocks", HW_ID)
ALLOCATOR_RETRIES = _metric("torch.allocator.retries", "counter", "{retry}", "Allocations that had to flush the cache", HW_ID)

# GPUs, from NVML.
GPU_MEMORY_USAGE = _metric("hw.gpu.memory.usage", "updowncounter", "By", "Device memory in use by all processes", HW_ID)
GPU_MEMORY_LIMIT = _metric("hw.gpu.memory.limit", "updowncounter", "By", "Size of the device's memory", HW_ID, HW_NAME)
GPU_MEMORY_UTILIZATION = _metric("hw.gpu.memory.utilization", "gauge", "1", "Used over total device memory", HW_ID)
GPU_UTILIZATION = _metric("hw.gpu.utilization", "gauge", "1", "Share of time in which a kernel ran", HW_ID, GPU_TASK)
SM_ACTIVITY = _metric("torch.gpu.sm.activity", "gauge", "1", "Share of the multiprocessors' time in which they had work; from Hopper on", HW_ID)
TENSOR_ACTIVITY = _metric("torch.gpu.tensor.activity", "gauge", "1", "Share of time in which the tensor cores worked; from Hopper on", HW_ID)
GPU_IO = _metric("hw.gpu.io", "counter", "By", "PCIe traffic", HW_ID, DIRECTION)
POWER = _metric("hw.power", "gauge", "W", "Power draw", HW_ID, HW_TYPE)
ENERGY = _metric("hw.energy", "counter", "J", "Energy used", HW_ID, HW_TYPE)
TEMPERATURE = _metric("hw.temperature", "gauge", "Cel", "Temperature of the GPU die", HW_ID, HW_TYPE)
HW_ERRORS = _metric("hw.errors", "counter", "{error}", "ECC and XID errors; under `lost`, 1 once the GPU has fallen off the bus", HW_ID, HW_TYPE, ERROR_TYPE)
GPU_XIDS = _metric("torch.gpu.xids", "counter", "{error}", "XID errors by number; a series appears with its first", HW_ID, XID)
GPU_POWER_LIMIT = _metric("torch.gpu.power.limit", "gauge", "W", "The enforced power limit", HW_ID)
GPU_DEFAULT_POWER_LIMIT = _metric("torch.gpu.power.default_limit", "gauge", "W", "The limit that the board comes with", HW_ID)
GPU_CLOCK = _metric("torch.gpu.clock", "gauge", "Hz", "Current clock", HW_ID, CLOCK_DOMAIN)
GPU_CLOCK_LIMIT = _metric("torch.gpu.clock.limit", "gauge", "Hz", "Highest clock", HW_ID, CLOCK_DOMAIN)
GPU_THROTTLED = _metric("torch.gpu.throttled", "gauge", "{reason}", "1 while clocks are held down for this reason, else 0", HW_ID, THROTTLE_REASON)
GPU_NVLINK_IO = _metric("torch.gpu.nvlink.io", "counter", "By", "NVLink traffic, all links", HW_ID, DIRECTION)

# The process, and its tree of descendants.
PROCESS_CPU = _metric("process.cpu.time", "counter", "s", "CPU time of this process", CPU_MODE)
PROCESS_MEMORY = _metric("process.memory.usage", "updowncounter", "By", "Resident memory of this process")
PROCESS_THREADS = _metric("process.thread.count", "updowncounter", "{thread}", "Threads of this process")
THREAD_TIME = _metric("torch.thread.time", "counter", "s", "Time that the training thread ran on a core, or waited for one", THREAD_STATE)
INTRA_OP_THREADS = _metric("torch.thread.intra_op", "gauge", "{thread}", "`torch.get_num_threads()`")
CPU_LIMIT = _metric("torch.cpu.limit", "gauge", "{cpu}", "Cores that the process may use: the least of its affinity mask and its cgroups' quotas")
CPU_RANKS = _metric("torch.cpu.ranks", "gauge", "{rank}", "Ranks of this run that share those cores")
CPU_THROTTLED = _metric("torch.cpu.throttled.time", "counter", "s", "Length of the periods in which the cgroup used up its CPU quota; 0 with no quota")
CPU_BUSY = _metric("torch.cpu.busy.time", "counter", "s", "CPU time of all processes on the cores in the affinity mask, since monitoring began")
TREE_MEMORY = _metric("torch.tree.memory.usage", "gauge", "By", "Memory of the process and its descendants, shared pages counted once")
TREE_MEMORY_PEAK = _metric("torch.tree.memory.peak", "gauge", "By", "The most that it has been")
TREE_FILES = _metric("torch.tree.memory.files", "gauge", "By", "The part of it that is mapped files, such as libraries, which the ranks of a machine share")
TREE_CPU = _metric("torch.tree.cpu.time", "counter", "s", "CPU time of the process and its descendants, ended ones included")

# Only from `torchvitals watch`. The GPU series are absent where NVML's PIDs are not ours.
TREE_PROCESSES = _metric("torch.tree.processes", "gauge", "{process}", "Live processes in the tree")
TREE_GPU_MEMORY = _metric("torch.tree.gpu.memory.usage", "gauge", "By", "Device memory that the tree holds", HW_ID)
TREE_GPU_MEMORY_PEAK = _metric("torch.tree.gpu.memory.peak", "gauge", "By", "The highest sum of that over the devices")
TREE_GPU_UTILIZATION = _metric("torch.tree.gpu.utilization", "gauge", "1", "Share of time in which a kernel of the tree ran", HW_ID)
MEMBER_MEMORY = _metric("torch.tree.process.memory.usage", "gauge", "By", "Resident memory of one process of the tree, shared pages included", PID, EXECUTABLE)
MEMBER_CPU = _metric("torch.tree.process.cpu.time", "counter", "s", "CPU time of one process since watching began", PID, EXECUTABLE)
MEMBER_GPU_MEMORY = _metric("torch.tree.process.gpu.memory.usage", "gauge", "By", "Device memory that one process holds", PID, EXECUTABLE, HW_ID)
MEMBER_GPU_UTILIZATION = _metric("torch.tree.process.gpu.utilization", "gauge", "1", "Share of time in which a kernel of one process ran", PID, EXECUTABLE, HW_ID)
# fmt: on
