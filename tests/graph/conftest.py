import json

import pytest


@pytest.fixture
def nodes_of(tmp_path):
    """Record a graph, and read it back from the JSON that it saves."""

    def record(*arguments, **keywords):
        import torchvitals

        return json.loads(torchvitals.visualize(*arguments, **keywords).save(tmp_path / "graph.json").read_text())

    return record
