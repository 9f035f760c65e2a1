from pathlib import Path

from tests.support.emulator import emulated
from tests.support.launch import launch


def test_the_emulator_behaves_as_other_tests_assume(tmp_path):
    env = emulated(CUDAEMU_DEVICES=2, CUDAEMU_CAPACITY_MIB=2048)
    result = launch(Path(__file__).parent / "jobs" / "emulator_cases.py", tmp_path, env=env, instrument=False)
    assert len(result.printed) == 6
