"""Real jobs: the count against the sum by hand, and the job against a bare run."""

from pathlib import Path

import pytest

from tests.support.scenarios import Scenarios
from torchvitals import names
from torchvitals.report.summary import summarize

COUNTED = [
    *(
        f"{kind}-{way}"
        for kind in ("transformer", "convolutional", "lstm")
        for way in ("eager", "checkpointed", "inductor")
    ),
    *("reentrant", "compiled-checkpoint", "compiled-checkpoint-by-hand", "compiled-function", "recompiled", "varied"),
    *("sensitive", "evaluates", "outside-modules"),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    script = Path(__file__).parent / "jobs/models.py"
    return Scenarios(script, tmp_path_factory.mktemp("flops"), env={"OTEL_PYTHON_TORCH_PEAK_FLOPS": "1e12"})


@pytest.mark.parametrize("name", COUNTED)
def test_the_count_is_the_sum_by_hand_and_changes_nothing(jobs, name):
    bare, ours = jobs.results(name)
    assert ours == bare
    found = summarize(jobs.run(name)).as_json()
    assert found["flops_per_step"] == pytest.approx(bare["flops"], rel=0.001)
    assert jobs.run(name).processes[0].last.value(names.FLOPS) == pytest.approx(12 * bare["flops"], rel=0.001)
    assert found["mfu"] == pytest.approx(bare["flops"] / found["step_seconds"]["train"] / 1e12, rel=0.001)


def test_a_large_operator_that_cannot_be_counted_leaves_the_figure_out(jobs):
    found = summarize(jobs.run("unknown")).as_json()
    assert (found["flops_per_step"], found["mfu"]) == (None, None)
    assert found["left_out"]["flops_per_step"] == "FlashAttnFuncBackward could not be counted"


def test_the_set_up_is_recorded(jobs):
    setup = summarize(jobs.run("transformer-inductor")).setup
    assert (setup.batch_size, setup.learning_rate, setup.precision, setup.compiled) == (4, 0.01, "float32", True)
    assert (setup.device, setup.optimizer) == ("cpu", "SGD")
    assert not summarize(jobs.run("transformer-eager")).setup.compiled
