from types import SimpleNamespace

import pytest

from torchvitals.cli import main


@pytest.fixture
def command(capsys):
    """Run `torchvitals` in this process, which saves starting Python for each call."""

    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        assert code == status, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run
