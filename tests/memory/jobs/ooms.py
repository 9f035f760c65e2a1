"""Run out of memory in many ways on a 2 GiB emulated GPU, and survive all but the last.

Each way fails on a step of its own. The job prints the step numbers before it dies.
"""

import contextlib
import json
import weakref

import cudaemu
import torch
from torch import nn

MIB = 2**20
trouble = {}


def mebibytes(count, device="cuda"):
    return torch.empty(count * MIB, dtype=torch.uint8, device=device)


class Greedy(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        trouble.pop("backward", int)()
        return gradient


class Head(nn.Linear):
    def forward(self, batch):
        trouble.pop("forward", int)()
        return Greedy.apply(super().forward(batch))


model = nn.Sequential(nn.Linear(2048, 2048, bias=False), nn.Sequential(Head(2048, 2048, bias=False))).cuda()
optimizer = torch.optim.Adam(model.parameters())
steps, failed_at = 0, {}


def step(rows=64):
    global steps
    optimizer.zero_grad(set_to_none=False)
    loss = model(torch.empty(rows, 2048, device="cuda")).sum()
    trouble.pop("loss", int)()
    loss.backward()
    optimizer.step()
    steps += 1


@contextlib.contextmanager
def failing(name):
    torch.cuda.empty_cache()
    step()
    failed_at[name] = steps + 1
    try:
        yield
    except (RuntimeError, MemoryError):
        step()
    else:
        raise AssertionError(f"{name} did not fail")


with failing("activations"):
    step(rows=110_000)

with failing("backward"):
    trouble["backward"] = lambda: mebibytes(3000)
    step()

with failing("outside any hook"):
    trouble["loss"] = lambda: mebibytes(1700)
    step()

with failing("neighbour"):
    cudaemu.put("other", 1200 * MIB)
    trouble["forward"] = lambda: mebibytes(600)
    step()
cudaemu.put("other", 0)

with failing("cap"):
    torch.cuda.set_per_process_memory_fraction(0.25)
    trouble["forward"] = lambda: mebibytes(600)
    step()
torch.cuda.set_per_process_memory_fraction(1.0)

with failing("fragmentation"):
    mebibytes(1400)
    kept = [mebibytes(100) for _ in range(14)][::2]
    trouble["forward"] = lambda: mebibytes(400)
    step()
del kept

with failing("host"):
    trouble["forward"] = lambda: mebibytes(2**28, "cpu")
    step()

with failing("wrapped"):
    trouble["forward"] = lambda: mebibytes(2**29, "cpu")
    try:
        step()
    except RuntimeError as error:
        wrapper = RuntimeError(f"while training: {error}")
        wrapper.__cause__ = error

        def rethrow():
            raise wrapper

        trouble["forward"] = rethrow
        step()


def conv2d():
    """As cuDNN does when it looks for a workspace that fits."""
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(3000 * MIB, dtype=torch.uint8, device="cuda")


trouble.update(forward=conv2d, backward=conv2d)
step()


def frees_what_it_deletes():
    held = mebibytes(1000)
    watch = weakref.ref(held)
    with contextlib.suppress(torch.OutOfMemoryError):
        mebibytes(1001)
    del held
    assert watch() is None


failed_at["in a function"] = steps + 1
trouble["loss"] = frees_what_it_deletes
step()

failed_at["fatal"] = steps + 1
print(json.dumps(failed_at), flush=True)
trouble["forward"] = lambda: mebibytes(5000)
step()
