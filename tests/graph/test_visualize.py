import copy
import pickle
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.support.launch import launch
from torchvitals import visualize
from torchvitals.errors import TorchVitalsError
from torchvitals.graph.document import figures, kind
from torchvitals.graph.format import checked


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))


def operators(nodes):
    """Each operator as (pass, module path, label)."""
    found = []
    for node in nodes:
        if kind(node) in ("operator", "collective"):
            group = top = nodes[node["parent"] - 1]
            while top["parent"]:
                top = nodes[top["parent"] - 1]
            found.append((top["label"], group.get("info", {}).get("path"), node["label"]))
    return found


def named(nodes, name):
    return next(node for node in nodes if node["is_tensor"] and node["info"].get("name") == name)


def test_operators_sit_in_their_module_in_both_passes(nodes_of):
    found = operators(checked(nodes_of(mlp(), torch.randn(4, 8))))
    assert found[:3] == [
        ("[forward]", "0", "aten::addmm"),
        ("[forward]", "1", "aten::tanh"),
        ("[forward]", "2", "aten::addmm"),
    ]
    assert ("[backward]", "1", "aten::tanh_backward") in found
    assert [path for side, path, label in found if (side, label) == ("[backward]", "aten::mm")] == ["2", "2", "0"]


def test_a_tensor_lives_as_long_as_its_memory(nodes_of):
    nodes = nodes_of(mlp(), torch.randn(4, 8))
    first, tanh, undo = (
        next(node for node in nodes if node["label"] == f"aten::{name}") for name in ("addmm", "tanh", "tanh_backward")
    )
    passing, saved = nodes[first["next_nodes"][0] - 1], nodes[tanh["next_nodes"][0] - 1]
    assert saved["info"] == {"device": "cpu:None", "shape": "[4,16]", "dtype": "torch.float32", "size": 256}
    assert (passing["start_time"], passing["end_time"]) == (first["start_time"], tanh["end_time"])
    assert saved["end_time"] == undo["end_time"] and undo["id"] in saved["next_nodes"]
    weight = named(nodes, "0.weight")
    assert (weight["start_time"], weight["end_time"], weight["info"]["shape"]) == (-1, -1, "[16,8]")
    assert named(nodes, "0.weight.grad")["end_time"] == -1


def test_views_and_writes_in_place_count_once(nodes_of):
    def function(x):
        return (x + 1).view(10, 100).t().relu_().add_(1)

    nodes = nodes_of(function, torch.zeros(1000))
    assert [label for _, _, label in operators(nodes)] == ["aten::add", "aten::relu_", "aten::add_"]
    assert figures(nodes)["peak_bytes"] == {"cpu": 8000}


def test_the_peak_agrees_with_the_allocator(nodes_of):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.GELU()) for _ in range(6)))
    batch = torch.randn(512, 64)
    drawn = figures(nodes_of(lambda x: model(x).square().mean(), batch))["peak_bytes"]["cpu"]
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        model(batch).square().mean().backward()
    events = sorted((e for e in profile.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns())
    total = peak = batch.nbytes + sum(parameter.nbytes for parameter in model.parameters())
    for event in events:
        total += event.nbytes()
        peak = max(peak, total)
    assert drawn == pytest.approx(peak, rel=0.01)


class Restless(nn.Module):
    """Changes all that a forward can change."""

    def __init__(self, fail):
        super().__init__()
        self.embed, self.norm, self.drop = nn.Embedding(5, 4, max_norm=0.1), nn.BatchNorm1d(4), nn.Dropout()
        self.register_buffer("last", torch.zeros(()))
        self.calls, self.seen, self.fail = 0, [], fail

    def forward(self, tokens, shift):
        self.calls += 1
        self.seen.append(random.random())
        hidden = self.drop(self.norm(self.embed(tokens) + shift.mul_(2)))
        self.last = self.cache = hidden.detach().mean()
        if self.fail:
            raise KeyError("the model's own")
        return {"loss": hidden.sum(), "hidden": hidden}


@pytest.mark.parametrize("fail", [False, True])
def test_the_model_is_left_as_it_was(fail):
    model, tokens, shift, steps = Restless(fail), torch.arange(5), torch.ones(4), []
    gradient = model.norm.weight.grad = torch.ones(4)
    model.norm.bias.register_post_accumulate_grad_hook(steps.append)
    before = copy.deepcopy(model.state_dict())
    generators = torch.get_rng_state(), random.getstate()
    if fail:
        with pytest.raises(KeyError, match="the model's own"):
            visualize(model, tokens, shift=shift)
    else:
        visualize(model, tokens, shift=shift)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.calls, model.seen, hasattr(model, "cache"), model.training, steps) == (0, [], False, True, [])
    assert model.norm.weight.grad is gradient and gradient.tolist() == shift.tolist() == [1] * 4
    assert model.embed.weight.grad is None and len(model.norm.bias._post_accumulate_grad_hooks) == 1
    assert torch.equal(torch.get_rng_state(), generators[0]) and random.getstate() == generators[1]
    assert not nn.modules.module._global_forward_hooks and not nn.modules.module._global_forward_pre_hooks
    pickle.dumps(model.drop)


def test_gradients_outside_the_model_are_left_alone():
    source, scale = torch.ones(4, 8, requires_grad=True), torch.ones((), requires_grad=True)
    model, batch = mlp(), source.exp()
    visualize(lambda x: model(x.relu_()) * scale, batch)
    assert source.grad is None and scale.grad is None and model[0].weight.grad is None
    batch.sum().backward()  # its graph has not been used up


def test_no_grad_draws_forward_only_and_meta_tensors_need_no_memory(nodes_of):
    with torch.device("meta"), torch.no_grad():
        nodes = nodes_of(nn.Linear(2**20, 2**20, bias=False), torch.empty(1, 2**20))
    assert operators(nodes) == [("[forward]", "", "aten::mm")]
    assert figures(nodes)["peak_bytes"] == {"meta": 2**42 + 2**23}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_shows_its_recomputation(nodes_of, reentrant):
    model = mlp()
    nodes = nodes_of(lambda x: checkpoint(model, x, use_reentrant=reentrant), torch.ones(4, 8, requires_grad=True))
    assert [side for side, _, label in operators(nodes) if label == "aten::tanh"] == ["[forward]", "[backward]"]
    assert model[0].weight.grad is None


def test_sparse_gradients_and_recurrent_layers(nodes_of):
    nodes = nodes_of(nn.Sequential(nn.Embedding(1000, 4, sparse=True), nn.LSTM(4, 4)), torch.arange(3))
    assert named(checked(nodes), "0.weight.grad")["info"]["size"] == 3 * 8 + 3 * 4 * 4


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(TorchVitalsError, match="lazy"):
        visualize(nn.LazyLinear(3), torch.ones(2))
    with pytest.raises(TorchVitalsError, match="no operator"):
        visualize(nn.Identity(), 3)
    with pytest.raises(TypeError, match="a module or a function"):
        visualize("model.pt")


def test_collectives_are_nodes_and_an_instrumented_job_does_not_count_the_run(tmp_path):
    result = launch(
        """
        import json, torch, torchvitals
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            torchvitals.visualize(model, torch.ones(2, 4)).save("graph.json")
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
        print(json.dumps(json.load(open("graph.json"))))
        """,
        tmp_path,
    )
    (reduce,) = (node for node in result.printed if node["label"] == "c10d::allreduce_")
    assert kind(reduce) == "collective" and result.printed[reduce["next_nodes"][0] - 1]["info"]["size"] == 80
    last = result.run().processes[0].last
    assert (last.steps("train"), last.steps("eval")) == (3, 0)
