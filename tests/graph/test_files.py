import json
import random

import pytest

from tests.support.launch import cli
from torchvitals.cli import main
from torchvitals.errors import TorchVitalsError
from torchvitals.graph.document import OpGraph
from torchvitals.graph.format import read_nodes


def small(**changes):
    common = {"start_time": 0, "end_time": 9, "is_tensor": False, "is_leaf": True, "parent": 1, "next_nodes": []}
    tensor = {"is_tensor": True, "info": {"device": "cuda:0", "shape": "[4]", "dtype": "torch.int8", "size": 4}}
    return [
        common | {"id": 1, "label": "[forward]", "is_leaf": False, "parent": None},
        common | {"id": 2, "label": "nccl:all_reduce", "next_nodes": [3]},
        common | tensor | {"id": 3, "label": "[4]"} | changes,
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("complex_graph", {"operators": 3, "tensors": 8, "peak_bytes": {"cpu": 804}}),
        ("complex_graph_fwd_bwd", {"operators": 19, "tensors": 16, "peak_bytes": {"cpu": 1396}}),
    ],
)
def test_torchopviz_files_are_read_and_written_back_unchanged(corpus, tmp_path, name, expected):
    source = corpus / "op-graphs" / f"{name}.json"
    printed = json.loads(cli("graph", source, "--json", cwd=tmp_path).stdout)
    assert printed == expected | {"collectives": 0, "html": f"{name}.html"}
    assert (tmp_path / f"{name}.html").exists()
    written = OpGraph(read_nodes(source), name).save(tmp_path / "again.json")
    assert json.loads(written.read_text()) == json.loads(source.read_text())


def test_our_files_have_the_keys_of_torchopviz(corpus, nodes_of):
    import torch

    theirs = json.loads((corpus / "op-graphs" / "complex_graph.json").read_text())
    models = {(node["is_tensor"], node["is_leaf"]): node for node in theirs}
    ours = nodes_of(torch.nn.Sequential(torch.nn.Linear(8, 16)), torch.ones(1, 8))
    for node in ours:
        model = models[node["is_tensor"], node["is_leaf"]]
        assert node.keys() >= model.keys() and node.get("info", {}).keys() >= model.get("info", {}).keys()
        assert node["children"] == [other["id"] for other in ours if other["parent"] == node["id"]]
    assert {node["label"] for node in ours} >= {node["label"] for node in theirs[:3]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, capsys):
    (tmp_path / "g.json").write_text(json.dumps(small(), indent=2), encoding=encoding, newline="\r\n")
    assert main(["graph", str(tmp_path / "g.json"), "--html", str(tmp_path / "g.html")]) == 0
    assert capsys.readouterr().out.startswith("0 operators, 1 tensor, 1 collective, peak 4 B on cuda:0\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"[]", "expected a list of nodes"),
        (b"\x1f\x8b\x08\xff\xfe", "not UTF-8"),
        (b'[{"id": 1,', "bad JSON at line 1"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"traceEvents": []}', "torchvitals profile"),
        (b"[1]", "item 1 is not a node"),
        (small(id=2), "two nodes have the id 2"),
        (small(next_nodes=[7]), "node 3 refers to 7"),
        (small(parent=2), "which is not a group"),
        (small(parent=3, is_leaf=False, is_tensor=False), "inside itself"),
        (small(end_time=float("nan")), "not a finite number"),
        (small(start_time="5"), "start_time to be a number"),
        (small(info={"size": -1}), "number of bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, capsys, content, message):
    (tmp_path / "g.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    (tmp_path / "g.html").write_text("earlier")
    assert main(["graph", str(tmp_path / "g.json"), "--html", str(tmp_path / "g.html")]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "g.html").read_text() == "earlier"


def test_the_page_never_replaces_its_source(tmp_path):
    (tmp_path / "g.html").write_text(json.dumps(small()))
    assert "would replace" in cli("graph", "g.html", cwd=tmp_path, status=2).stderr
    assert "No such file" in cli("graph", "absent.json", cwd=tmp_path, status=2).stderr
    assert json.loads((tmp_path / "g.html").read_text()) == small()


def test_any_damage_is_either_refused_or_harmless(tmp_path):
    generator, drawn = random.Random(8), 0
    values = [None, True, -1, 0, 2, 3, 1.5, 10**30, "", "x", [], [3], [[1]], {}, {"size": "4"}, {"device": [1]}]
    for _ in range(400):
        nodes = small()
        node = generator.choice(nodes)
        node[generator.choice([*node, "info"])] = generator.choice(values)
        (tmp_path / "g.json").write_text(json.dumps(nodes))
        try:
            graph = OpGraph(read_nodes(tmp_path / "g.json"), "g")
        except TorchVitalsError:
            continue
        drawn += 1
        assert "tensor" in repr(graph)
        if drawn % 5 == 0:
            graph.save(tmp_path / "g.html")
    assert 20 < drawn < 380
