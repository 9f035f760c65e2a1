import json
import random
import subprocess
import sys

import pytest

from tests.report import made
from tests.support.launch import cli, environment


@pytest.fixture
def runs(tmp_path):
    events = [made.detail({"": (0.001, 0.001, 0), "层": (0.01, 0.02, 8)})]
    steps = [made.step_request(7, made.START + 3, made.STEP)]
    made.write(made.process(noise=0.02, events=events, extra=made.gpu(0)), tmp_path / "torchvitals-runs", steps)
    return tmp_path / "torchvitals-runs"


@pytest.fixture
def slower(tmp_path):
    return made.write(made.process({**made.STEP, "backward": 0.08}, noise=0.02), tmp_path / "slower")


def trace(path, step_microseconds):
    events = []
    for step in range(6):
        times = {"ph": "X", "pid": 1, "tid": 1, "ts": step * step_microseconds}
        events.append({**times, "cat": "user_annotation", "name": f"ProfilerStep#{step}", "dur": step_microseconds})
        events.append({**times, "cat": "cpu_op", "name": "aten::mm", "dur": step_microseconds - 10})
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def test_the_path_defaults_to_the_setting_and_then_to_the_usual_folder(command, runs, slower, monkeypatch):
    monkeypatch.chdir(runs.parent)
    monkeypatch.delenv("OTEL_PYTHON_TORCH_RUN_DIR", raising=False)
    assert command("report").stdout == command("report", runs).stdout == command("report", runs / "made").stdout
    monkeypatch.setenv("OTEL_PYTHON_TORCH_RUN_DIR", str(slower.parent))
    assert command("report").stdout == command("report", slower).stdout != command("report", runs).stdout


@pytest.mark.parametrize("order", [("RUNS", "--html"), ("--html", "RUNS")])
def test_the_page_goes_in_the_run_unless_told(command, runs, order):
    done = command("report", *(runs if word == "RUNS" else word for word in order), "--json")
    assert json.loads(done.stdout)["steps"]["train"] == 400
    assert str(runs / "made" / "report.html") in done.stderr
    assert "train step 7" in (runs / "made" / "report.html").read_text(encoding="utf-8")


def test_a_failed_run_shows_the_step_that_failed(command, tmp_path):
    failed = made.step_request(401, made.START + 42, {"forward": 0.001}, "failed")
    failed["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]["status"] = {"code": 2, "message": "ValueError: <bad>"}
    slow = [made.step_request(number, made.START + number, {"data": 1.0}, "slow") for number in range(1, 20)]
    run = made.write(made.process(state="failed"), tmp_path, [*slow, failed])
    assert command("report", run, "--html").stdout.startswith("torchvitals: the job failed")
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "ValueError: &lt;bad&gt;" in page and "train step 401" in page


def test_bad_paths_are_named(command, runs, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "does not exist" in command("report", tmp_path / "missing", status=2).stderr
    assert "no run in" in command("compare", runs, tmp_path / "empty", status=2).stderr
    assert "cannot write" in command("report", runs, "--html", tmp_path / "missing" / "a.html", status=2).stderr
    assert "not a regular file" in command("report", runs, "--html", tmp_path / "empty", status=2).stderr


def test_the_page_never_replaces_a_file_that_is_not_a_page(command, runs, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import torch\n")
    assert "train.py" in command("report", runs, "--html", script, status=2).stderr
    assert script.read_text() == "import torch\n"


def test_a_name_that_the_locale_cannot_hold_is_escaped(runs):
    assert "\\u5c42" in cli("report", runs, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_only_the_page_needs_the_extra(runs):
    code = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(["jinja2", "numpy", "polars", "msgspec", "matplotlib", "torch"]))
        from torchvitals.cli import main
        runs = {str(runs)!r}
        print(main(["report", runs]), main(["compare", runs, runs]), main(["report", runs, "--html"]))
    """
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)
    assert done.stdout.endswith("0 0 2\n") and "[report]" in done.stderr


def test_a_regression_fails_only_when_asked_to(command, runs, slower):
    assert command("compare", runs, slower).stdout.startswith("REGRESSION")
    assert json.loads(command("compare", runs, slower, "--fail-on-regression", "--json", status=1).stdout)["regression"]
    command("compare", runs, slower, "--fail-on-regression", "--threshold", "25")
    command("compare", slower, runs, "--fail-on-regression")
    assert "the same run" in command("compare", runs, runs / "made", "--fail-on-regression").stdout


def test_runs_too_short_for_blocks_are_compared_on_their_kept_steps(command, tmp_path):
    def short(name, step):
        spans = [made.step_request(number, made.START + number, step, "first") for number in range(3, 11)]
        spans += [made.step_request(n, made.START, {"forward": 9.0}, why) for n, why in ((1, "first"), (15, "slow"))]
        return made.write(made.process(step, steps=20, shots=1), tmp_path / name, spans)

    before, after = short("a", made.STEP), short("b", {**made.STEP, "backward": 0.08})
    found = json.loads(command("compare", before, after, "--fail-on-regression", "--json", status=1).stdout)
    assert found["seconds"]["mean_step"]["difference"] == pytest.approx(0.02, abs=1e-5)
    assert "single steps" in found["notes"][0]


def test_a_gate_that_cannot_judge_does_not_pass(command, runs, tmp_path):
    short = made.write(made.process(steps=2, shots=1), tmp_path / "short")
    assert "cannot judge" in command("compare", runs, short, "--fail-on-regression", status=2).stderr


@pytest.mark.parametrize("threshold", ["nan", "-1", "ten"])
def test_a_bad_threshold_is_refused(command, runs, threshold):
    with pytest.raises(SystemExit, match="2"):
        command("compare", runs, runs, f"--threshold={threshold}")


def test_traces_are_compared_too(command, runs, tmp_path):
    before, after = trace(tmp_path / "a" / "a.json", 1000), trace(tmp_path / "b.json", 1300)
    page = tmp_path / "change.html"
    assert (
        "aten::mm" in command("compare", before.parent, after, "--fail-on-regression", "--html", page, status=1).stdout
    )
    assert "aten::mm" in page.read_text(encoding="utf-8")
    command("compare", after, before, "--fail-on-regression")
    assert "two of one kind" in command("compare", runs, after, status=2).stderr


def test_captures_are_part_of_the_report(command, runs):
    trace(runs / "made" / "captures" / "rank-0.pt.trace.json", 1000)
    assert "rank-0.pt.trace.json" in command("report", runs, "--html").stdout
    assert "aten::mm" in (runs / "made" / "report.html").read_text(encoding="utf-8")
    assert len(json.loads(command("report", runs, "--json").stdout)["captures"]) == 1


def test_a_damaged_run_is_not_taken_for_a_folder_of_traces(command, runs):
    trace(runs / "made" / "captures" / "rank-0.pt.trace.json", 1000)
    (runs / "made" / "run.json").write_text("{")
    assert "damaged" in command("compare", runs, runs, status=2).stderr


@pytest.mark.parametrize("seed", range(8))
def test_lost_and_reordered_lines_still_give_a_report(command, runs, slower, seed):
    chance = random.Random(seed)
    (path,) = runs.glob("*/*/metrics-*")
    lines = chance.sample(path.read_bytes().splitlines(keepends=True), chance.choice((1, 2, 5, 30)))
    path.write_bytes(b"".join(lines) + lines[0][:100])
    assert json.loads(command("report", runs, "--json", "--html").stdout)["steps"]["train"] > 0
    assert command("compare", runs, slower).stdout
