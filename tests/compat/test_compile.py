from pathlib import Path

import pytest

from tests.support.scenarios import Scenarios, outline

NAMES = (
    *("fullgraph", "builtin_module", "in_place", "blocks", "graph_break", "with_hooks", "disabled_block", "recompile"),
    *("aot", "optimizer", "optimizer_method", "function", "whole_step"),
)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Scenarios(Path(__file__).parent / "jobs" / "compiled.py", tmp_path_factory.mktemp("compiled"))


@pytest.mark.parametrize("name", NAMES)
def test_graphs_breaks_recompiles_and_weights_are_the_same(jobs, name):
    bare, ours = jobs.results(name)
    assert bare["frames"] or bare["graphs"] or name == "function"
    assert ours == bare


@pytest.mark.parametrize("name", NAMES)
def test_steps_are_counted_and_compilation_is_timed(jobs, name):
    last = jobs.run(name).processes[0].last
    assert (last.steps("train"), last.steps("eval")) == (5, 0)
    assert last.by("torch.phase.time", "torch.phase")["compile"] > 0


def test_a_model_inside_a_compiled_function_counts_as_forward(jobs):
    assert jobs.run("function").processes[0].last.by("torch.phase.time", "torch.phase")["forward"] >= 5 * 0.05
    assert outline(jobs.steps("function")[1]) == "dataloader, forward compiled, backward, optimizer SGD"


@pytest.mark.parametrize("name", ["fullgraph", "optimizer", "optimizer_method"])
def test_a_compiled_model_or_optimizer_is_one_span(jobs, name):
    assert outline(jobs.steps(name)[-1]) == "dataloader, forward Net, backward, optimizer SGD"


def test_a_recompile_comes_with_its_reason(jobs):
    process = jobs.run("recompile").processes[0]
    assert process.last.by("torch.compilations", "torch.compile.recompile") == {"False": 1, "True": 1}
    [event] = [event for event in process.events if event.name == "torch.recompile"]
    assert event.attributes["torch.compile.function"].startswith("forward (compiled.py:")
    assert "size mismatch" in event.attributes["torch.compile.reason"]
    assert outline(jobs.steps("recompile")[-1]) == "dataloader, forward Net(compile), backward, optimizer SGD"
