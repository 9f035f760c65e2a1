"""Install as a user would, outside the checkout, into an environment that has torch and the dependencies."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.launch import BIN, ROOT, environment


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, env=environment(), **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_the_example_once_installed(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this needs git and a git checkout")
    home = tmp_path / "venv"
    venv.create(home)
    python, packages = home / "bin" / "python", Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
        cwd=tmp_path,
    )

    where = run(python, "-c", "import torchvitals; print(torchvitals.__file__)", cwd=tmp_path).stdout
    assert where.startswith(str(packages))
    example = run(BIN / "opentelemetry-instrument", python, ROOT / "examples" / "train.py", "--steps", 12, cwd=tmp_path)
    assert "12 train" in example.stderr
    run(home / "bin" / "torchvitals", "report", "--html", "report.html", cwd=tmp_path)
    assert "train.py" in (tmp_path / "report.html").read_text()
