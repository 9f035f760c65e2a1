"""Build the stack's programs from the pinned Go modules beside this file, and cache them outside the checkout.

python3 tools/build.py [--copy-to FOLDER] [MODULE ...]
"""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchvitals"
FLAGS = ["-trimpath", "-gcflags=all=-dwarf=false", "-ldflags=-s"]

# What follows `go build`, by module.
MODULES = {
    "collector": ["-o", "bin/otelcol", "."],
    "jaeger": ["-o", "bin/jaeger", "."],
    "prometheus": ["-tags=remove_all_sd", "-o", "bin/", "tool"],  # The cloud discovery clients are most of its code.
    "alertmanager": ["-o", "bin/", "tool"],
    "victorialogs": ["-mod=readonly", "-o", "../bin/", "./app/victoria-logs"],
    "thanos": ["-tags=slicelabels", "-o", "../bin/", "./cmd/thanos"],
}
# These build in a copy of their own module, with its pins and replacements.
IN_PLACE = {"victorialogs": "github.com/VictoriaMetrics/VictoriaLogs", "thanos": "github.com/thanos-io/thanos"}


def build(module: str) -> Path:
    """The folder that holds a module's programs, built unless the cache has them."""
    target = [os.environ.get("GOOS", sys.platform), os.environ.get("GOARCH", platform.machine())]
    digest = hashlib.sha256(repr([target, FLAGS, MODULES[module]]).encode())
    for source in sorted((TOOLS / module).iterdir()):
        digest.update(source.read_bytes())
    built = CACHE / f"{module}-{digest.hexdigest()[:16]}"
    if built.is_dir():
        return built

    if not shutil.which("go"):
        sys.exit(f"Building {module} needs Go 1.26 or later on PATH: https://go.dev/dl/")
    print(f"Building {module}. This takes a few minutes, once.", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work = Path(shutil.copytree(TOOLS / module, Path(scratch, module)))
        if module == "alertmanager":
            _leave_out_alertmanager_ui(work)
        _go(_copy_of(IN_PLACE[module], work) if module in IN_PLACE else work, "build", *FLAGS, *MODULES[module])
        if not built.is_dir():  # Another build may have finished first.
            (work / "bin").rename(built)
    return built


def _leave_out_alertmanager_ui(work: Path) -> None:
    """Alertmanager embeds a web bundle that its Go module does not hold. Build a copy that has an empty one."""
    name = "github.com/prometheus/alertmanager"
    copy = _copy_of(name, work)
    (copy / "ui/app/dist").mkdir()
    (copy / "ui/app/dist/index.html").touch()
    _go(work, "mod", "edit", f"-replace={name}=./upstream")


def _copy_of(name: str, work: Path) -> Path:
    copy = work / "upstream"
    shutil.copytree(json.loads(_go(work, "mod", "download", "-json", name))["Dir"], copy)
    for folder, _, _ in os.walk(copy):
        os.chmod(folder, 0o755)  # Go's module cache is read-only.
    return copy


def _go(folder: Path, *arguments: str) -> bytes:
    env = os.environ | {"CGO_ENABLED": "0", "GOWORK": "off"}
    done = subprocess.run(["go", *arguments], cwd=folder, env=env, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"`go {arguments[0]}` failed for {folder.name}. {done.stdout.decode()}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of {', '.join(MODULES)}; default: all")
    parser.add_argument("--copy-to", type=Path, metavar="FOLDER", help="also put the programs here")
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(MODULES):
        parser.error(f"no such module: {', '.join(sorted(unknown))}")
    for module in arguments.modules or MODULES:
        for program in sorted(build(module).iterdir()):
            if arguments.copy_to:
                arguments.copy_to.mkdir(parents=True, exist_ok=True)
                (arguments.copy_to / program.name).unlink(missing_ok=True)  # It may be running.
                program = shutil.copy2(program, arguments.copy_to)
            print(program)


if __name__ == "__main__":
    main()
