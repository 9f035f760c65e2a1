"""Each scenario trains for some steps, and returns the mean FLOPs of a step, by hand."""

import functools

import torch
import torch._inductor.compile_fx  # once, and not in each scenario
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.support.scenarios import fingerprint, run_all

ROWS, LENGTH, WIDTH, WORDS, STEPS = 4, 24, 32, 50, 12


class Block(nn.Module):
    def __init__(self, fused=True):
        super().__init__()
        self.fused, self.qkv, self.out = fused, nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v) if self.fused else (q @ k.mT).softmax(-1) @ v
        return self.mlp(self.out(mixed.transpose(1, 2).flatten(2)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


class Net(nn.Module):
    def __init__(self, stem, body, reentrant):
        super().__init__()
        self.stem, self.body, self.reentrant = stem, body, reentrant

    def forward(self, x):
        x = self.stem(x)
        return self.body(x) if self.reentrant is None else checkpoint(self.body, x, use_reentrant=self.reentrant)


def transformer(fused=True):
    def by_hand(rows, length):
        return 3 * rows * length * (2 * 12 * WIDTH**2 + 4 * length * WIDTH)

    return nn.Embedding(WORDS, WIDTH), Block(fused), lambda *shape: torch.randint(WORDS, shape), by_hand


def lstm():
    def by_hand(rows, length):
        return 3 * rows * length * 2 * (2 * 8 * WIDTH**2)

    return nn.Embedding(WORDS, WIDTH), Recurrent(), lambda *shape: torch.randint(WORDS, shape), by_hand


def convolutional():
    def by_hand(rows, side):  # the images get no gradient
        return 2 * rows * (2 * side**2 * 8 * 3 * 9 + 3 * (side // 2) ** 2 * (16 * 4 * 9 + 16 * 4 * 4))

    body = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1, groups=2), nn.ConvTranspose2d(16, 4, 2, 2))
    return nn.Conv2d(3, 8, 3, padding=1), body, lambda rows, side: torch.randn(rows, 3, side, side), by_hand


def train(
    kind,
    reentrant=None,
    backend=None,
    shapes=((ROWS, LENGTH),),
    loss=lambda y: y.square().mean(),
    hidden=False,
    evaluates=False,
):
    stem, body, batch, by_hand = kind()
    model = Net(stem, body, reentrant)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    run = torch.compile((lambda x: model(x)) if hidden else model, backend=backend) if backend else model
    sizes = [shapes[step % len(shapes)] for step in range(STEPS)]
    for shape in sizes:
        optimizer.zero_grad()
        loss(run(batch(*shape))).backward()
        optimizer.step()
        with torch.inference_mode():
            for _ in range(2 * evaluates):
                model.eval()(batch(*shape))
        model.train()
    counters = torch._dynamo.utils.counters
    graphs = [counters["stats"]["unique_graphs"], counters["frames"]["total"], len(counters["graph_break"])]
    modes = torch._C._len_torch_dispatch_stack()
    return {"flops": sum(by_hand(*shape) for shape in sizes) / STEPS, "same": [fingerprint(model), graphs, modes]}


def frozen():
    stem, body, batch, by_hand = transformer()
    body.mlp.requires_grad_(False)
    return stem, body, batch, lambda rows, length: by_hand(rows, length) - rows * length * 2 * 8 * WIDTH**2


def pairs():
    *parts, by_hand = transformer()
    return *parts, lambda rows, length: by_hand(rows, length) + 3 * 2 * (rows * length) ** 2 * WIDTH


class FlashAttnFunc(torch.autograd.Function):
    """As one whose kernel is no operator."""

    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient)


class Sensitive(Block):
    """Each of these rounds differently under a dispatch mode."""

    def forward(self, x):
        y = super().forward(x)
        with torch.no_grad():
            scale = torch.linalg.svdvals(y).mean() + (y[:1, :2, :9] @ y[:, :9, :2]).mean()
        return ((1 + y).prod(-1).mean() + (1 + y).cumprod(1).mean()) * scale / 10


def sensitive():
    stem, _, *rest = transformer()
    return stem, Sensitive(), *rest


KINDS = {"transformer": transformer, "convolutional": convolutional, "lstm": lstm}
WAYS = {"eager": {}, "checkpointed": {"reentrant": False}, "inductor": {"backend": "inductor"}}
BOTH = {"reentrant": False, "backend": "aot_eager"}
run_all(
    {f"{name}-{way}": functools.partial(train, kind, **WAYS[way]) for name, kind in KINDS.items() for way in WAYS}
    | {
        "reentrant": lambda: train(transformer, reentrant=True),
        "compiled-checkpoint": lambda: train(frozen, **BOTH),
        "compiled-checkpoint-by-hand": lambda: train(lambda: transformer(fused=False), **BOTH),
        "compiled-function": lambda: train(transformer, backend="aot_eager", hidden=True),
        "recompiled": lambda: train(transformer, backend="aot_eager", shapes=[(4, 24)] * 3 + [(4, 48)]),
        "varied": lambda: train(transformer, shapes=[(4, 200), (2, 8), (8, 64), (3, 16), (1, 100), (5, 30)]),
        "evaluates": lambda: train(transformer, evaluates=True),
        "outside-modules": lambda: train(pairs, loss=lambda y: (y.flatten(0, 1) @ y.flatten(0, 1).T).square().mean()),
        "sensitive": lambda: train(sensitive, loss=torch.tanh),
        "unknown": lambda: train(transformer, loss=lambda y: FlashAttnFunc.apply(y).square().mean()),
    }
)
