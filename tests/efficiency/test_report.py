"""Peaks, the shares of the peak, advice, and the commit."""

import subprocess

import pytest

from torchvitals.efficiency.peaks import peak_flops
from torchvitals.efficiency.setup import Setup
from torchvitals.efficiency.setup_monitor import git_commit
from torchvitals.report.efficiency import USEFUL, advice, shares

H100 = "NVIDIA H100 80GB HBM3"
PHASES = {"forward": 3.0, "backward": 6.0, "optimizer": 1.0}


@pytest.mark.parametrize(
    ("device", "precision", "tera"),
    [
        (H100, "bfloat16", 989),
        ("NVIDIA H100 PCIe", "bfloat16", 756),
        ("NVIDIA A100-SXM4-80GB", "tf32", 156),
        ("NVIDIA A10G", "float16", 70),
        ("NVIDIA L4", "float16", 121),
        ("NVIDIA L40", "float16", None),
        ("NVIDIA RTX A4000", "float16", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "float16", None),
        ("Tesla T4", "bfloat16", None),
        (H100, "float64", None),
    ],
)
def test_a_peak_is_given_only_for_that_very_device(device, precision, tera):
    assert peak_flops(device, precision) == (tera and tera * 1e12)


def test_the_shares_add_up_or_are_left_out():
    found = shares(0.3, 0.8, PHASES, 0.5)
    assert (sum(found.values()), found[USEFUL], found["optimizer"]) == pytest.approx((1, 0.15, 0.08))
    assert shares(0.9, 0.8, PHASES, None) == {}


@pytest.mark.parametrize(
    ("mfu", "setup", "phases", "padding", "told"),
    [
        (0.6, Setup(precision="float32", device=H100), PHASES, None, "torch.bfloat16"),
        (0.6, Setup(precision="float32", device="Tesla T4"), PHASES, None, "torch.float16) with a GradScaler."),
        (0.02, Setup(precision="float32", device=H100), PHASES, 0.6, None),  # launches set the pace
        (0.6, Setup(precision="float32", device="cpu"), PHASES, None, None),
        (0.4, Setup(precision="bfloat16", device=H100), PHASES, 0.6, "60% of the tokens are padding"),
        (0.1, Setup(device=H100, optimizer="AdamW", fused=False), PHASES | {"optimizer": 9}, 0, "fused=True to AdamW"),
        (0.1, Setup(device=H100, optimizer="AdamW", fused=True), PHASES | {"optimizer": 9}, 0, None),
        (0.1, Setup(device=H100, optimizer="AdamW", fused=False), PHASES, 0, None),
    ],
)
def test_advice_is_only_what_this_job_would_gain_from(mfu, setup, phases, padding, told):
    assert [told in line for line in advice(mfu, setup, phases, padding)] == [True] * bool(told)


def test_the_commit_is_gits_own_on_a_branch_packed_and_in_a_worktree(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    assert git_commit(tmp_path / "train.py") is None
    git("commit", "--allow-empty", "--message", "One")
    commit = git("rev-parse", "HEAD")
    assert git_commit(tmp_path / "deep/train.py") == commit
    git("pack-refs", "--all")
    git("worktree", "add", "tree")
    assert git_commit(tmp_path / "train.py") == git_commit(tmp_path / "tree/train.py") == commit
