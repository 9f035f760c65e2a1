"""Train a small transformer to continue Python source code. It knows nothing of torchvitals.

    opentelemetry-instrument python examples/train.py
    torchvitals report --html

The text is Python's own standard library, so there is nothing to download. Like many first drafts, the dataset does
its cleaning anew for every sample, in the training process. Run again with `--workers 2`, and give the two runs to
`torchvitals compare`.
"""

import argparse
import re
import sysconfig
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler

CONTEXT = 64
BATCH = 16


class SourceCode(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        text = re.sub(rb"#.*", b"", self.paths[index].read_bytes())
        text = b" ".join(re.findall(rb"\w+|\S", text)).ljust(CONTEXT + 1)
        start = int(torch.randint(len(text) - CONTEXT, ()))
        tokens = torch.tensor(list(text[start : start + CONTEXT + 1]))
        return tokens[:-1], tokens[1:]


class Attention(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, width=64, depth=3):
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Linear(width, 256)

    def forward(self, input_ids):
        return self.head(self.blocks(self.tokens(input_ids) + self.positions))


def loss_of(model, batch, device):
    inputs, targets = (tensor.to(device) for tensor in batch)
    return functional.cross_entropy(model(input_ids=inputs).flatten(0, 1), targets.flatten())


@torch.no_grad()
def evaluate(model, loader, device):
    model.eval()
    losses = [loss_of(model, batch, device).item() for batch in loader]
    model.train()
    return sum(losses) / len(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--workers", type=int, default=0, help="processes that load data")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    training, held_out = SourceCode(paths[2 * BATCH :]), SourceCode(paths[: 2 * BATCH])
    sampler = RandomSampler(training, replacement=True, num_samples=arguments.steps * BATCH)
    loader = DataLoader(training, BATCH, sampler=sampler, num_workers=arguments.workers)
    model = Transformer().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    with tempfile.TemporaryDirectory() as checkpoints:
        for step, batch in enumerate(loader, 1):
            loss = loss_of(model, batch, device)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 100 == 0 or step == arguments.steps:
                held_out_loss = evaluate(model, DataLoader(held_out, BATCH), device)
                print(f"step {step}: loss {loss.item():.2f}, held out {held_out_loss:.2f}")
                torch.save(model.state_dict(), Path(checkpoints) / "model.pt")


if __name__ == "__main__":
    main()
