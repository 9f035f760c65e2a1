"""Does counting FLOPs change any result? `python -m benchmarks.flops` compares bits on torch's operator samples."""

import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from torchvitals.efficiency.counter import OperatorCounter

SAMPLES = 25


def tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]


def bits(operator, sample, gradients, counter=None):
    """Of its results, and of the gradients of its inputs."""

    def fresh(value):
        is_tensor = isinstance(value, torch.Tensor)
        return value.detach().clone().requires_grad_(value.requires_grad and gradients) if is_tensor else value

    torch.manual_seed(0)
    sample = sample.transform(fresh)
    try:
        if counter:
            counter.switch_on()
        results = tensors(operator(sample.input, *sample.args, **sample.kwargs))
        if roots := [result for result in results if result.requires_grad]:
            if counter:
                counter.before_backward(roots)
            torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])
    finally:
        if counter:
            counter.switch_off()
            counter.release()
    results += tensors([leaf.grad for leaf in tensors((sample.input, sample.args, sample.kwargs)) if leaf.is_leaf])
    return [
        result.detach().resolve_conj().resolve_neg().flatten().clone().view(torch.uint8).tolist() for result in results
    ]


def changes(operator):
    samples = operator.sample_inputs("cpu", torch.float32, requires_grad=operator.supports_autograd)
    for sample, gradients in itertools.product(itertools.islice(samples, SAMPLES), (True, False)):
        try:
            bare = bits(operator, sample, gradients)
        except (RuntimeError, TypeError, AssertionError):  # a sample that is not meant for this
            continue
        if bits(operator, sample, gradients, OperatorCounter()) != bare:
            return True
    return False


def main():
    warnings.simplefilter("ignore")
    operators = [each for each in op_db if torch.float32 in each.supported_dtypes("cpu") and "empty" not in each.name]
    changed = [operator.name for operator in operators if changes(operator)]
    print(f"{len(changed)} of {len(operators)} operators changed", *changed)
    return int(bool(changed))


if __name__ == "__main__":
    raise SystemExit(main())
