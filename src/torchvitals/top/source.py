"""Find the run to show, in a folder or among this machine's jobs."""

from pathlib import Path

from torchvitals import registry, settings
from torchvitals.errors import NoRunError, TorchVitalsError
from torchvitals.records import Run
from torchvitals.runs import folder
from torchvitals.runs.recent import read_recent

_ONLY_EXPORTS = f"only exports to a collector: start it with {settings.VARIABLES['run_dir']} set, to keep a copy"


class Source:
    def __init__(self, path: Path | None) -> None:
        """With no `path`, a job that is running on this machine comes before a run that has ended."""
        self._path = path if path and path.exists() else _choose(path)
        self._run = self._find()

    def read(self) -> Run:
        """Once a run has ended, a folder of runs may have a newer one."""
        if all(process.state != "running" for process in self._run.processes) or not self._run.folder:
            self._run = self._find()
        else:
            self._run = read_recent(self._run.folder, self._run.id)
        return self._run

    def _find(self) -> Run:
        location, manifest = folder.find_run(self._path)
        return read_recent(location, str(manifest.get("run_id", location.name)))


def _choose(name: Path | None) -> Path:
    """`name` is a run id or a PID."""
    entries = [(box, box.get(box.entry)) for box in registry.mailboxes(registry.registry_folder())]
    live = [(box.pid, entry) for box, entry in entries if box.is_alive(entry.get("time", 0))]
    live = [(pid, entry) for pid, entry in live if name is None or str(name) in (str(pid), entry.get("run"))]
    homes = {Path(entry["folder"]).resolve().parent: entry for _, entry in live if entry.get("folder")}
    default = name or settings.run_dir()
    if default.resolve() in homes or not live:
        return default
    if len(homes) > 1:
        jobs = "; ".join(f"{entry.get('script')} in {entry['folder']}" for entry in homes.values())
        raise TorchVitalsError(f"several jobs are running, so name one's folder: {jobs}")
    if homes:
        return Path(next(iter(homes.values()))["folder"]) if name else next(iter(homes))
    pid, entry = live[0]
    raise NoRunError(f"{entry.get('script')} (PID {pid}, run {entry.get('run')}) {_ONLY_EXPORTS}")
