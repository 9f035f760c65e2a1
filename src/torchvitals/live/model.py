"""Facts about the model: its size, and what the compiler has done to it."""

from collections.abc import Iterator

from torchvitals import names
from torchvitals.hooks import census, compiler
from torchvitals.live.monitor import Job, Monitor
from torchvitals.records import Event, Point, Value

RECOUNT_SECONDS = 30.0


class ParameterMonitor(Monitor):
    name = "counting parameters"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._count: int | None = None
        self._counted = (0, False)
        self._next_at = 0.0
        self._counts = 0

    def tick(self, now: float) -> None:
        # Again after the first step, by when lazy modules have their shapes.
        state = (census.models.additions, self.job.steps() + self.job.steps("eval") > 0)
        if state != self._counted and now >= self._next_at:
            try:
                sizes = {id(p): p.numel() for model in self.job.models() for p in model.parameters()}
            except (RuntimeError, ValueError):  # the job changed a model meanwhile, or a lazy one is still empty
                return
            self._count, self._counted, self._counts = sum(sizes.values()) or self._count, state, self._counts + 1
            self._next_at = now + RECOUNT_SECONDS if self._counts > 4 else 0.0

    def points(self) -> Iterator[Point]:
        if self._count is not None:
            yield Point(names.PARAMETERS, self._count)


class CompileMonitor(Monitor):
    name = "reading the compiler's records"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._seen = {compilation.key for compilation in compiler.compilations()}
        self._counts = {False: 0, True: 0}

    def tick(self, now: float) -> None:
        compilations = compiler.compilations(unless_last=self._seen)
        for compilation in compilations:
            if compilation.key not in self._seen:
                self._counts[compilation.recompile] += 1
                if compilation.recompile:
                    self.job.emit(_event(compilation, self.job.wall_time(now)))
        if compilations:
            self._seen = {compilation.key for compilation in compilations}

    def points(self) -> Iterator[Point]:
        if any(self._counts.values()):
            for recompile, count in self._counts.items():
                yield Point(names.COMPILATIONS, count, {names.RECOMPILE: recompile})


def _event(compilation: compiler.Compilation, time: float) -> Event:
    attributes: dict[str, Value] = {
        names.COMPILE_FUNCTION: compilation.function,
        names.COMPILE_SECONDS: compilation.seconds,
    }
    if reason := compilation.reason.strip().partition("\n")[0][:300]:
        attributes[names.COMPILE_REASON] = reason
    return Event(names.RECOMPILE_EVENT, time, f"Recompiled {compilation.function}", attributes)
