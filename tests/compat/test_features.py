import sys
from pathlib import Path

import pytest

from tests.support.scenarios import Scenarios, outline

TRAINED = ("fx", "reentrant_checkpoint", "non_reentrant_checkpoint", "function_mode", "profiler")
if sys.version_info < (3, 15):  # from there on, torch has no TorchScript
    TRAINED += ("script", "trace")
OTHERS = ("export", "strict_export", "func", "encoder_fast_path", "copies", "warnings_and_tracebacks")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Scenarios(Path(__file__).parent / "jobs" / "features.py", tmp_path_factory.mktemp("features"))


@pytest.mark.parametrize("name", [*TRAINED, *OTHERS, "nothing_is_kept_alive", "task_made_in_a_forward"])
def test_torch_behaves_as_without_us(jobs, name):
    bare, ours = jobs.results(name)
    assert ours == bare


@pytest.mark.parametrize("name", [*TRAINED, "task_made_in_a_forward"])
def test_each_step_has_one_forward_and_one_backward(jobs, name):
    steps = jobs.steps(name)
    assert len(steps) == 5
    assert [call.split()[0] for call in outline(steps[-1]).split(", ")] == [
        "dataloader",
        "forward",
        "backward",
        "optimizer",
    ]


def test_the_scenarios_observe_what_they_are_meant_to(jobs):
    assert jobs.results("encoder_fast_path")[1] == 2
    assert all(jobs.results("copies")[1].values())
    assert jobs.results("nothing_is_kept_alive")[1] == [True, True]
    assert jobs.results("profiler")[1]["nn.Module: Net_0"] == 5
