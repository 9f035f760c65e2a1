"""The FLOPs of matrix products, convolutions, attention and recurrent layers. A multiply-add is two.

Attention gets no discount for a causal mask, and its backward is twice its forward, whatever the kernel redoes.
"""

import re
from collections.abc import Callable
from math import prod
from typing import Any

Formula = Callable[[tuple[Any, ...], Any], int]
"""Of an operator's arguments and its result."""

LOOKS_LARGE = re.compile(
    r"(?<![a-z])b?mm(?![a-z])|matmul|gemm|(?<!bi)linear(?![123]d)|trilinear$|conv(?!er)|attn|attention|fmha|moe"
    r"|selective_?scan|mamba|rnn|lstm(?!_cell)|gru(?!_cell)|cdist",
    re.IGNORECASE,
)
"""The name of an operator or an autograd function that must not go uncounted."""


def _product(first: int) -> Formula:
    return lambda args, result: 2 * prod(args[first].shape) * int(args[first + 1].shape[-1])


def _with_vector(first: int) -> Formula:
    return lambda args, result: 2 * prod(args[first].shape)


def _convolved(source: Any, weight: Any, output: Any, transposed: bool) -> int:
    return int(2 * prod((source if transposed else output).shape) * prod(weight.shape[1:]))


def _convolution(args: tuple[Any, ...], result: Any) -> int:
    return _convolved(args[0], args[1], result, args[6])


def _convolution_backward(args: tuple[Any, ...], result: Any) -> int:
    return _convolved(args[1], args[2], args[0], args[7]) * int(sum(args[10][:2]))


def _attention(args: tuple[Any, ...], result: Any) -> int:
    query, key, value = (tensor.shape for tensor in args[:3])
    return int(2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1]))


def _recurrent(source: Any, weights: Any) -> int:
    return int(2 * prod(source.shape[:-1]) * sum(prod(weight.shape) for weight in weights if weight.dim() == 2))


def _layer(args: tuple[Any, ...], result: Any) -> int:
    return _recurrent(args[0], args[1:3])


def _layers(args: tuple[Any, ...], result: Any) -> int:
    return _recurrent(args[0], args[1])


def _twice(forward: Formula, skip: int = 0) -> Formula:
    return lambda args, result: 2 * forward(args[skip:], result)


_KERNELS = ("flash_attention", "efficient_attention", "cudnn_attention", "fused_attention_overrideable")
ATTENTION: dict[str, Formula] = {
    **{f"aten::_scaled_dot_product_{kernel}": _attention for kernel in (*_KERNELS, "flash_attention_for_cpu")},
    **{
        f"aten::_scaled_dot_product_{kernel}_backward": _twice(_attention, skip=1)
        for kernel in (*_KERNELS, "flash_attention_for_cpu")
    },
}
BATCHED: dict[str, Formula] = {"aten::bmm": _product(0), "aten::baddbmm": _product(1), "aten::addbmm": _product(1)}
PRODUCTS: dict[str, Formula] = {
    **dict.fromkeys(("aten::mm", "aten::_int_mm", "aten::_scaled_mm", "aten::_scaled_mm_v2"), _product(0)),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation"), _product(1)),
    # These two are seen whole only in inference mode, or when shielded.
    **dict.fromkeys(("aten::matmul", "aten::linear"), lambda args, result: 2 * result.numel() * args[0].shape[-1]),
    "aten::mv": _with_vector(0),
    "aten::addmv": _with_vector(1),
    **BATCHED,
}
FORMULAS: dict[str, Formula] = {
    **PRODUCTS,
    **ATTENTION,
    "aten::convolution": _convolution,
    "aten::_convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    "aten::mkldnn_rnn_layer": _layer,
    "aten::mkldnn_rnn_layer_backward": _twice(_layer),
    **dict.fromkeys(("aten::_cudnn_rnn", "aten::miopen_rnn"), _layers),
    **dict.fromkeys(("aten::_cudnn_rnn_backward", "aten::miopen_rnn_backward"), _twice(_layers)),
}
