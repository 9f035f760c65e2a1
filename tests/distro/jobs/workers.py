"""Loader workers of each kind, which run a module of their own."""

import torch

import torchvitals

transform = torch.nn.Linear(4, 4)
transform(torch.ones(4))  # spawned workers run this too, before they know what they are


def collate(indices):
    return transform(torch.ones(len(indices), 4)).detach()


if __name__ == "__main__":
    model = torch.nn.Linear(4, 1)
    for method in ("fork", "spawn", "forkserver"):
        for batch in torch.utils.data.DataLoader(
            range(2), num_workers=1, collate_fn=collate, multiprocessing_context=method
        ):
            with torchvitals.step():
                model(batch).sum().backward()
