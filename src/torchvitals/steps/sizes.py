"""How much went into a step: by the loader's account where it has one, and else by the model's inputs."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torchvitals.steps.calls import NO_SIZE, Model, Shapes, Size

MAX_PARTS = 16_384  # batches or forwards of one step; past these its size is unsure

Fetched = tuple[int | None, int, int | None]
"""A batch's samples, its tokens, and how many of those are padding. None is unsure."""

Forward = tuple[Model, Shapes, int, int | None, bool, bool, Any]
"""The model, its inputs' shapes, tokens, padding, whether it is in training mode, whether a backward may follow, and
the request that it serves. A plain tuple, which a hook makes in a tenth of the time of a named one."""


def size_of(fetched: Sequence[Fetched], forwards: Sequence[Forward], backwards: int, may_guess: bool) -> Size:
    """Only the first model counts, since the others work on the same batch or on what that one made of it."""
    if len(fetched) >= MAX_PARTS:
        return NO_SIZE
    samples, fetched_tokens, fetched_padding = fetched[0] if len(fetched) == 1 else _total(fetched)
    if len(forwards) >= MAX_PARTS:
        return samples, fetched_tokens, fetched_padding, 0, 0
    if len(forwards) > 1:
        forwards = [forward for forward in forwards if forward[5]] or forwards
    reader, tokens, elements, squares = None, 0, 0, 0
    padding: int | None = 0
    for model, shapes, count, padded, _, _, _ in forwards:
        if shapes and (shape := shapes[0]) and (size := prod(shape)):
            elements += size
            squares += size * (size // shape[0] if model.batch_first else shape[0])
        if count and (reader := reader or model) is model:
            tokens += count
            padding = None if padding is None or padded is None else padding + padded
    if samples is None and may_guess and forwards:
        samples = _rows(forwards, backwards)
    if not tokens:
        return samples, fetched_tokens, fetched_padding, elements, squares
    if padding is None and fetched_padding is not None and fetched_tokens:  # the mask has gone to a device
        padding = round(fetched_padding * tokens / fetched_tokens)
    return samples, tokens, padding, elements, squares


def _total(fetched: Sequence[Fetched]) -> Fetched:
    samples, tokens, padding = zip(*fetched, strict=True) if fetched else ((None,), (0,), (None,))
    return None if None in samples else sum(samples), sum(tokens), None if None in padding else sum(padding)


def _rows(forwards: Sequence[Forward], backwards: int) -> int | None:
    """Each backward has a batch of its own. Earlier forwards unroll the same samples, or are not trained on."""
    first = forwards[0][0]
    inputs = [shapes for model, shapes, _, _, _, _, _ in forwards if model is first]
    batches = inputs[-max(backwards, 1) :]
    rows = 0
    for shapes in batches:
        if not (first.batch_first and shapes and len(shapes[0]) > 1):
            return None
        rows += shapes[0][0]
    # Single rows may as well be the moves of an episode, each a sample.
    return None if rows == len(batches) < len(inputs) else rows
