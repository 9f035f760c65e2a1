"""Watch a process tree and its GPUs: from outside for `torchvitals watch`, from inside for `measure`."""

from torchvitals.watch.block import measure

__all__ = ["measure"]
