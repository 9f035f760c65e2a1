"""One run of the OOM suite, on the emulated GPU: `job.py SEED`. It knows nothing of torchvitals.

Memory is planned in shares of the device. The last line printed says what happened.
"""

import json
import random
import sys
import time

import cudaemu
import torch
from scenarios import scenario
from torch import nn


def build(family, rng):
    """A model, and a function that makes a batch whose memory is proportional to a length."""
    if family == "mlp":
        width = rng.choice((1024, 2048))
        layers = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.GELU())]
        return nn.Sequential(*layers), lambda length: torch.empty(length * 128, width)
    if family == "transformer":
        width, words = rng.choice((512, 768)), rng.choice((4000, 16000))
        layers = [nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(2)]
        model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))
        return model, lambda length: torch.zeros(32, length, dtype=torch.long)
    width = rng.choice((32, 64))
    stages = ((3, width, 1), (width, 2 * width, 2), (2 * width, 4 * width, 2))
    layers = [layer for a, b, stride in stages for layer in (nn.Conv2d(a, b, 3, stride), nn.BatchNorm2d(b), nn.ReLU())]
    return nn.Sequential(*layers), lambda length: torch.empty(4, 3, length, 1024)


class Run:
    def __init__(self, plan):
        self.plan = plan
        self.rng = random.Random(plan.seed)
        self.capacity = plan.capacity_mib * 2**20
        self.kept, self.used_shares = [], []
        self.onset = 0  # the step at which the trouble starts to build
        with torch.device("cuda"):
            self.model, self.make_batch = build(plan.family, self.rng)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.deadline = time.monotonic()
        self.calibrate()

    def calibrate(self):
        peaks = []
        for length in (128, 128, 256, 256):
            self.train(length)
            peaks.append(torch.cuda.max_memory_allocated())
        self.bytes_per_length = (peaks[3] - peaks[1]) / 128
        torch.cuda.empty_cache()
        self.frozen = self.rng.uniform(0.08, 0.22)  # stands for the weights of a larger model
        self.frozen_weights = self.allocate(self.frozen)
        self.fixed_bytes = peaks[1] - 128 * self.bytes_per_length + self.frozen * self.capacity + 300 * 2**20

    def allocate(self, share):
        return torch.empty(int(share * self.capacity), dtype=torch.uint8, device="cuda")

    def length(self, share):
        """The length at which a step peaks at this share of the device."""
        return max(16, int((share * self.capacity - self.fixed_bytes) / self.bytes_per_length))

    def batch(self, length):
        with torch.device("cuda"):
            return self.make_batch(int(length))

    def loss(self, batch):
        if self.plan.family != "transformer":
            return self.model(batch).square().mean()
        self.logits = self.model(batch)  # alive until the next forward ends, as in most scripts
        return nn.functional.cross_entropy(self.logits.flatten(0, 1), batch.flatten())

    def train(self, length):
        self.optimizer.zero_grad()
        self.loss(self.batch(length)).backward()
        self.optimizer.step()
        self.used_shares.append((cudaemu.get("own") + cudaemu.get("other")) / self.capacity)
        self.deadline = max(self.deadline + self.plan.step_seconds, time.monotonic() - 0.5)
        time.sleep(max(0.0, self.deadline - time.monotonic()))

    def evaluate(self, length, share):
        with torch.no_grad():
            scores = [self.allocate(share / 8) for _ in range(8)]
            self.model(self.batch(length))
            del scores

    def lengths(self):
        """Yield each step's length, and do between steps what the scenario calls for."""
        return getattr(self, self.plan.kind.removesuffix("_expandable"))(self.rng.uniform, range(self.plan.steps))

    def steady_full(self, draw, steps):
        """Fixed shapes, with the rest of the device filled by tensors up to 93 to 97%."""
        length, target = self.length(draw(0.55, 0.7)), draw(0.93, 0.97)
        for step in steps:
            if step == 1:
                torch.cuda.empty_cache()
            if step == 3:
                self.kept.append(self.allocate(max(0.0, target - self.used_shares[-1])))
            yield length

    def full_cache(self, draw, steps):
        self.allocate(draw(0.91, 0.95) - self.fixed_bytes / self.capacity)
        yield from [self.length(draw(0.4, 0.65))] * len(steps)

    def warm_up_spike(self, draw, steps):
        yield from [self.length(draw(0.8, 0.88))] * self.rng.randint(1, 4)
        yield from [self.length(draw(0.4, 0.65))] * len(steps)

    def periodic_eval(self, draw, steps, leak=0.0):
        length, extra = self.length(draw(0.45, 0.6)), draw(0.62, 0.7) - self.frozen - (0.15 if leak else 0)
        for step in steps:
            if step % 25 == 24:
                self.evaluate(length // 4, extra)
            self.kept.append(self.allocate(leak))
            yield length

    def varied(self, draw, steps):
        longest = self.length(draw(0.75, 0.86) if "expandable" in self.plan.kind else draw(0.5, 0.68))
        yield from (longest * draw(0.25, 1) for _ in steps)

    def small_leak(self, draw, steps):
        yield from self.leaking(self.length(draw(0.28, 0.34)), draw(0.04, 0.12) / len(steps), steps)

    def filling_cache(self, draw, steps):
        length, filling = self.length(draw(0.5, 0.65)), self.rng.randint(30, 80)
        yield from self.leaking(length, draw(0.05, 0.12) / filling, range(filling))
        yield from [length] * len(steps)

    def epoch_outputs(self, draw, steps):
        length, each = self.length(draw(0.5, 0.65)), draw(0.06, 0.12) / 40
        for _ in range(len(steps) // 40):
            yield from self.leaking(length, each, range(40))
            self.kept.clear()

    def steady_neighbour(self, draw, steps):
        other = draw(0.2, 0.35)
        cudaemu.put("other", other * self.capacity)
        yield from [self.length(draw(0.8, 0.86) - other)] * len(steps)

    def steady_cap(self, draw, steps):
        cap = draw(0.55, 0.8)
        torch.cuda.set_per_process_memory_fraction(cap)
        yield from [self.length(cap * draw(0.75, 0.85))] * len(steps)

    def short_curriculum(self, draw, steps):
        first, last = self.length(draw(0.3, 0.35)), self.length(draw(0.48, 0.58))
        yield from (first + (last - first) * min(step // 5 / 16, 1) for step in steps)

    def leaking(self, length, share, steps):
        for _ in steps:
            self.kept.append(self.allocate(share))
            yield length

    def leak(self, draw, steps, ceiling=1.0):
        start = draw(0.4, 0.75) * ceiling
        yield from self.leaking(self.length(start), (ceiling - start) / draw(80, 250), steps)

    def late_leak(self, draw, steps):
        start, self.onset = draw(0.4, 0.75), self.rng.randint(40, 100)
        yield from [self.length(start)] * self.onset
        yield from self.leaking(self.length(start), (1 - start) / draw(80, 200), steps)

    def leak_after_spike(self, draw, steps):
        self.allocate(draw(0.88, 0.95) - self.fixed_bytes / self.capacity)
        torch.cuda.empty_cache()
        yield from self.leak(draw, steps)

    def leak_under_cap(self, draw, steps):
        cap = draw(0.65, 0.85)
        torch.cuda.set_per_process_memory_fraction(cap)
        yield from self.leak(draw, steps, cap)

    def leak_with_eval(self, draw, steps):
        yield from self.periodic_eval(draw, steps, leak=0.4 / draw(120, 250))

    def leak_varied(self, draw, steps):
        yield from (length * draw(0.4, 1) for length in self.leak(draw, steps))

    def growing_inputs(self, draw, steps):
        first, last, count = self.length(draw(0.3, 0.45)), self.length(1), draw(120, 300)
        every = self.rng.choice((1, 4, 8))
        yield from (first + (last - first) * (step - step % every) / count for step in steps)

    def growing_neighbour(self, draw, steps):
        """The neighbour can take only what is free, so it is a job that gives its cache back that dies."""
        start, count = draw(0.4, 0.6), draw(120, 250)
        for step in steps:
            if step % 5 == 0:
                torch.cuda.empty_cache()
            cudaemu.put("other", (1 - start) * self.capacity * step / count)
            yield self.length(start)

    def long_tail(self, draw, steps):
        typical, spread = self.length(1) * draw(0.45, 0.52), draw(0.28, 0.34)
        yield from (typical * self.rng.lognormvariate(0, spread) for _ in steps)

    def fragmentation(self, draw, steps):
        longest = self.length(draw(0.95, 1.0))
        yield from (longest * draw(0.25, 1) for _ in steps)

    def sudden(self, draw, steps):
        self.onset = self.rng.randint(60, 150)
        yield from [self.length(draw(0.4, 0.7))] * self.onset
        yield self.length(1.5)


def main(seed):
    torch.backends.cudnn.enabled = False
    run, oom = Run(scenario(seed)), None
    try:
        for length in run.lengths():
            run.train(length)
    except torch.OutOfMemoryError:
        oom = {"step": len(run.used_shares) + 1, "time": time.time()}
    return {"oom": oom, "onset": run.onset + 4, "used_shares": run.used_shares}


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]))))
