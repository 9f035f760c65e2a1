"""Feed the rules on training's health from what the training thread has noted, and report what they find."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchvitals import background, names
from torchvitals.findings.events import finding_event
from torchvitals.guard import ignoring
from torchvitals.health import curve
from torchvitals.health.listener import Listener
from torchvitals.health.recorded import identity, with_checkpoint
from torchvitals.health.track import FIELDS, MAX_WAITING, Track
from torchvitals.hooks.health import PART, ear
from torchvitals.monitor import Job, Monitor
from torchvitals.records import Finding, Point
from torchvitals.runs.folder import write_json
from torchvitals.steps.metrics import Breakdown

CURVE_SECONDS = 15.0
AT_A_TIME = 768  # updates, which take a few milliseconds


def _wastes_steps(finding: Finding) -> bool:
    return finding.kind == "diverging" or finding.severity == "critical"


class HealthMonitor(Monitor):
    name = PART

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._listener = ear.listener = Listener(job)
        self._breakdown = job.shared(Breakdown)
        self._tracks: list[Track] = []
        self._holding: dict[tuple[str, str | None], Finding] = {}
        self._curve, self._curve_due, self._closed = curve.Curve(), 0.0, False
        self._latest: dict[str, float | None] = {}
        self._counts = {names.SKIPPED_UPDATES: 0, names.NONFINITE_UPDATES: 0}

    def tick(self, now: float) -> None:
        live = list(self._listener.tracks.values())
        tracks = [*(track for track in self._tracks if track not in live), *live]
        pieces = max((len(track.numbers) // FIELDS for track in tracks), default=0) // AT_A_TIME
        for _ in range(pieces):
            self._feed(tracks, live, AT_A_TIME)
            background.rest()
        self._feed(tracks, live, MAX_WAITING)
        self._tracks = live
        found = [*(finding for track in live for finding in track.findings()), *self._listener.batches.findings()]
        before, self._holding = self._holding, {}
        for finding in sorted(found, key=lambda finding: finding.step or 0):
            if identity(finding) not in self._holding:
                self._holding[identity(finding)] = self._with_context(finding)
        for key, finding in before.items():
            if key not in self._holding:
                summary = f"For a part of the run only: {finding.summary}"
                self._emit(replace(finding, severity="info", summary=summary), now)
            elif self._closed and self._holding[key] != finding:
                self._emit(self._holding[key], now)
        steps = [f.step for f in self._holding.values() if f.step is not None and _wastes_steps(f)]
        self._breakdown.since_step = min(steps, default=None)
        if (self._closed or now >= self._curve_due) and self._latest and (folder := self.job.process_folder):
            self._curve_due = now + CURVE_SECONDS
            with ignoring(OSError):  # the folder's writer says so
                write_json(folder / curve.FILE, self._curve.as_json(), folder)

    def findings(self) -> Iterable[Finding]:
        return self._holding.values()

    def points(self) -> Iterator[Point]:
        if self._latest:
            yield from (Point(name, count) for name, count in self._counts.items())
        for name, value in self._latest.items():
            if value is not None and (self.job.settings.export_values or name == names.CURRENT_RATE):
                yield Point(name, value)
        prints = next((dict(track.fingerprints) for track in self._tracks if track.fingerprints), {})
        for (of, group), value in prints.items():
            yield Point(names.FINGERPRINT, value, {names.FINGERPRINT_OF: of, names.GROUP: group})

    def close(self) -> None:
        self._closed, ear.listener = True, None

    def _feed(self, tracks: list[Track], live: list[Track], most: int) -> None:
        self._listener.scalars.collect(2 * most)  # a loss and a weight
        for track in tracks:
            if (updates := track.take(most)) is None:
                continue
            rule = track.nonfinite
            self._counts[names.SKIPPED_UPDATES] -= rule.skipped
            self._counts[names.NONFINITE_UPDATES] -= rule.bad_updates
            rule.add(updates)
            self._counts[names.SKIPPED_UPDATES] += rule.skipped
            self._counts[names.NONFINITE_UPDATES] += rule.bad_updates
            track.diverging.add(updates, len(live) > 1)
            if rule.wants_module:
                track.trace()
            if len(live) == 1 or track is live[0]:
                self._curve.add(updates, track.facts.step_of)
                self._latest = {
                    names.LOSS: curve.mean(updates.losses[-64:]),
                    names.GRADIENT_NORM: curve.mean(updates.norms[-64:]),
                    names.CURRENT_RATE: updates.rates[-1],
                }

    def _with_context(self, finding: Finding) -> Finding:
        """What it has cost, and the checkpoint to go back to."""
        if finding.step is None or not _wastes_steps(finding):
            return finding
        offset, history = self.job.settings.step_offset, self.job.history()
        steps, snapshots = self.job.steps(), history.snapshots if history else []
        seconds = snapshots[-1].value(names.LOOP_TIME, {names.MODE: "train"}) if snapshots else None
        cost = seconds and seconds / max(snapshots[-1].steps(), 1) * max(steps + offset - finding.step + 1, 0)
        return with_checkpoint(replace(finding, cost_seconds=cost), history.events if history else ())

    def _emit(self, finding: Finding, now: float) -> None:
        self.job.emit(finding_event(finding, self.job.wall_time(now)))
