import pytest

from torchvitals.steps.calls import BACKWARD, FORWARD, GC, Step, finished_call
from torchvitals.steps.spans import phase_seconds, step_span


@pytest.mark.parametrize("after", [1, 7, 20, 39])
def test_a_collection_does_not_split_a_row_of_like_calls(after):
    calls = [finished_call(FORWARD, second, second + 1) for second in range(40)]
    calls.insert(after, finished_call(GC, after - 0.75, after - 0.25))
    calls += [finished_call(GC, 40, 41), finished_call(BACKWARD, 41, 45)]
    root = step_span(Step("train", 1, 0, 45, calls), float)
    assert [(span.name, span.attributes.get("torch.calls")) for span in root.children] == [
        ("forward", 40),
        ("gc", None),
        ("backward", None),
    ]
    assert phase_seconds(root) == {"other": 0, "forward": 39.5, "gc": 1.5, "backward": 4}
