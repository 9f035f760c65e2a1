"""The errors that commands turn into one line and an exit status."""


class TorchVitalsError(Exception):
    """Bad input or a missing part. The message names the cause and, where there is one, the fix."""

    exit_status = 2


class NoRunError(TorchVitalsError):
    """The path holds no run at all, as opposed to a damaged one."""


class MissingExtraError(TorchVitalsError):
    def __init__(self, module: str | None) -> None:
        super().__init__(f"this needs {module}: install torchvitals with the extra, as in pip install '.[report]'")
