"""Put every hook on torch. A hook that cannot be installed costs one line, and leaves nothing behind."""

import sys
from collections.abc import Callable
from importlib import import_module

from torchvitals.guard import switch_off
from torchvitals.hooks import dynamo
from torchvitals.hooks.patch import Hook


def install(late: bool, on_rendezvous: Callable[[int, int], None], on_spawn: Callable[[], None]) -> list[Hook]:
    """Call once torch is imported. `late`: the job may already have made optimizers."""
    parts: dict[str, tuple[object, ...]] = {
        "module": (),
        "backward": (),
        "optimizer": (late,),
        "loader": (),
        "distributed": (on_rendezvous, on_spawn),
        "checkpoint": (),
        "compiler": (),
        "garbage": (),
    }
    hooks = []
    for name, arguments in parts.items():
        hook = Hook(name)
        try:
            import_module(f"torchvitals.hooks.{name}").install(hook, *arguments)
        except Exception as error:
            hook.remove()
            switch_off(hook.name, error)
        else:
            hooks.append(hook)
    if not dynamo.can_hide():
        reason = "this torch has no known way to hide frames from it, so the hooks come off if the job compiles"
        switch_off("monitoring under torch.compile", NotImplementedError(reason))
        hooks.append(_remove_on_compile(hooks))
    return hooks


def _remove_on_compile(hooks: list[Hook]) -> Hook:
    def begin(args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        for hook in hooks:
            hook.remove()

    hook = Hook("torch.compile")
    hook.wrap(sys.modules["torch"], "compile", begin)
    return hook
