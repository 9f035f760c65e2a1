"""Add up the operators of one step, without those that a checkpoint ran again."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torchvitals.efficiency.formulas import BATCHED

# Where an operator ran. A compiled backward holds its recomputation, with nothing to mark it.
FORWARD, BACKWARD, WITH_GRADIENTS, COMPILED = range(4)


class Operator(NamedTuple):
    time: float
    name: str
    operands: object  # their shapes and strides, which tell a layer's forward from both products of its backward
    flops: int
    quadratic: bool  # in the length of a sample, as attention is
    precision: str
    where: int
    unseen: int  # the FLOPs of its forward, if that ran where it could not be counted


class Count(NamedTuple):
    linear: int
    quadratic: int
    precision: str  # that most of them have


def tally(operators: Sequence[Operator]) -> Count:
    forward = [operator for operator in operators if operator.where == FORWARD]
    known = {operator.operands for operator in forward}
    # Attention's products look alike in both directions, so of each size only two for each forward one count.
    room = Counter(operator.flops for operator in forward * 2 if operator.name in BATCHED)
    totals, precisions = [0, 0], Counter[str]()
    for _, name, operands, flops, quadratic, precision, where, unseen in operators:
        if where == COMPILED and name in BATCHED:
            room[flops] -= 1
            if room[flops] < 0:
                continue
        elif where in (WITH_GRADIENTS, COMPILED) and operands in known:
            continue
        totals[quadratic] += flops + unseen
        precisions[precision] += flops
    return Count(totals[0], totals[1], max(precisions, key=precisions.__getitem__))
