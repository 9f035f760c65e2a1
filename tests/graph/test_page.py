import json
import random

import pytest
import torch
from torch import nn

from tests.support.browser import open_page
from torchvitals import visualize
from torchvitals.graph.document import OpGraph
from torchvitals.graph.format import checked, read_nodes

HOSTILE = "</script><img src=x onerror=alert(1)>"

# Boxes that overlap a sibling or stick out of their group, and edges that run over a box or leftwards.
FLAWS = """(acyclic) => {
  const boxes = nodes.filter((node) => node.shown === node), flaws = [];
  const holds = (box, x, y) => box.x < x - 1 && x + 1 < box.x + box.width && box.y < y - 1 && y + 1 < box.y + box.height;
  for (const a of boxes) {
    const p = a.parent;
    if (!(a.x >= p.x && a.y >= p.y && a.x + a.width <= p.x + p.width && a.y + a.height <= p.y + p.height)) flaws.push(`outside ${a.id}`);
    for (const b of p.children.filter((b) => b.id < a.id && b.shown === b))
      if (a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height) flaws.push(`overlap ${a.id}`);
  }
  for (const { from, to, saved, points } of acyclic ? view.edges : []) {
    if (saved) continue;
    if (from.x + from.width >= to.x) flaws.push(`leftwards ${from.id}`);
    if (points.some(({ x, y }) => boxes.some((box) => !box.open && holds(box, x, y)))) flaws.push(`crosses ${from.id}`);
  }
  return flaws;
}"""  # noqa: E501


@pytest.fixture(scope="module")
def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    return visualize(nn.TransformerEncoder(layer, 12), torch.randn(2, 16, 32))


@pytest.fixture(scope="module")
def browser(transformer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with open_page(transformer.save(folder / "graph.html")) as page:
        yield page, page.url, folder / "graph.html"


@pytest.fixture
def show(browser):
    page, address, path = browser

    def show(graph):
        graph.save(path)
        page.goto(address)
        return page

    return show


def test_a_transformer_opens_collapsed_and_expands_on_a_click(show, transformer):
    page = show(transformer)
    assert page.locator('.group[data-path^="layers."][aria-expanded=false]').count() == 24
    assert page.locator(".node").count() < 35
    page.locator('[data-path="layers.3"]').first.click()
    page.locator('[data-path="layers.3.linear1"]').click()
    assert page.locator(".operator", has_text="addmm").count() == 1
    page.locator(".tensor", has_text="weight [64,32]").click()
    assert page.inner_text("#inspector").split("\n")[:11] == [
        *("layers.3.linear1.weight", "Shape", "[64,32]", "Type", "float32", "Device", "cpu", "Size", "8.0 KiB"),
        *("Lifetime", "before the run to after the run"),
    ]
    assert page.evaluate(FLAWS, True) == []
    page.locator('[data-path="layers.3"].open').press("Enter")
    assert page.locator('[data-path="layers.3.linear1"]').count() == 0
    page.click("#expand")
    assert page.locator("[aria-expanded=false]").count() == 0
    assert page.evaluate(FLAWS, True) == []


def test_the_slider_marks_what_is_alive_and_small_tensors_hide(show):
    page = show(visualize(lambda x: (x + 1).sum().exp(), torch.zeros(1024)))
    readings = []
    for stop in range(4):
        page.locator("#slider").fill(str(stop))
        readings.append((page.inner_text("#live"), page.locator(".tensor.alive").count()))
    assert readings == [("8.0 KiB alive", 2), ("8.0 KiB alive", 3), ("4.0 KiB alive", 3), ("4.0 KiB alive", 2)]
    page.click("#peak")
    assert page.text_content(".running") == "sum"
    page.select_option("#smallest", "1024")
    assert page.locator(".node.tensor").count() == 2
    assert page.locator(".edge").count() == 4  # sum now leads straight to exp


def test_names_stay_text_in_a_notebook(browser):
    page, address, path = browser
    model = nn.Sequential()
    model.add_module(HOSTILE, nn.Linear(2, 2))
    path.write_text(f'<!doctype html><link rel="icon" href="data:,">{visualize(model, torch.ones(2))._repr_html_()}')
    page.goto(address)
    frame = page.frame_locator("iframe")
    frame.locator(".group[aria-expanded=false]").first.click()
    assert frame.locator("#inspector strong").inner_text() == HOSTILE
    assert frame.locator("img").count() == 0


def test_a_torchopviz_file_is_drawn_whole(show, corpus):
    path = corpus / "op-graphs" / "complex_graph_fwd_bwd.json"
    page, nodes = show(OpGraph(read_nodes(path), path.name)), json.loads(path.read_text())
    page.click("#expand")
    assert page.locator(".node").count() == len(nodes)
    assert page.locator(".edge").count() == sum(len(node["next_nodes"]) for node in nodes)
    assert page.evaluate(FLAWS, True) == []


@pytest.mark.parametrize("seed", range(4))
def test_any_graph_is_laid_out_without_overlap(show, seed):
    """Cycles, empty groups and edges to groups, none of which `visualize` makes."""
    generator, nodes = random.Random(seed), []
    for number in range(80):
        groups = [node["id"] for node in nodes if not node["is_leaf"]]
        kind = generator.choice(["group", "tensor", "tensor", "aten::op", "c10d::allreduce_"])
        times = {"start_time": generator.randint(-1, 50), "end_time": generator.randint(-1, 99)}
        links = {"parent": generator.choice([None, *groups]), "next_nodes": generator.sample(range(80), 2)}
        nodes.append({"id": number, "label": kind, "is_tensor": kind == "tensor", "is_leaf": kind != "group"})
        nodes[-1] |= times | links
    page = show(OpGraph(checked(nodes), "random"))
    assert page.evaluate(FLAWS, False) == []
    page.click("#expand")
    assert page.locator(".node.collective").count() == sum(node["label"].startswith("c10d") for node in nodes)
    page.select_option("#smallest", "Infinity")
    assert page.evaluate(FLAWS, False) == []


def test_a_closed_module_shows_the_shape_that_it_returned_and_a_phone_has_the_slider(show):
    page = show(visualize(nn.Sequential(nn.Linear(32, 2048), nn.ReLU()), torch.randn(2, 16, 32)))
    assert "[2,16,2048]" in page.locator('[data-path="0"]').first.text_content()
    page.set_viewport_size({"width": 390, "height": 800})
    widths = [page.locator(part).bounding_box()["width"] for part in ("#slider", "#memory svg")]
    page.set_viewport_size({"width": 1280, "height": 900})
    assert min(widths) > 250
