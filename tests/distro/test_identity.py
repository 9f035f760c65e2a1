"""Ranks come to one run without talking, and two launches to two, under random launchers."""

import random

import pytest

from torchvitals.distro.identity import LAUNCH_VARIABLE, identify


def launch(chance, number, launcher, scheduler, nodes, each, attempt):
    """The identity of each rank of the launch with that number, in one allocation."""
    for rank in range(nodes * each):
        node, local = divmod(rank, each)
        passed_down, own = f"launcher-{number}-{node}", f"own-{chance.random()}"
        env = {LAUNCH_VARIABLE: passed_down, "MASTER_ADDR": "node-0" if nodes > 1 else "127.0.0.1"}
        group = spawned = None
        if launcher == "torchrun":
            env |= {"RANK": rank, "WORLD_SIZE": nodes * each, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": each}
            env |= {"TORCHELASTIC_RESTART_COUNT": attempt, "TORCHELASTIC_RUN_ID": "none"}
        elif launcher == "mpi":
            sizes = {"RANK": rank, "SIZE": nodes * each, "LOCAL_RANK": local, "LOCAL_SIZE": each}
            env |= {f"OMPI_COMM_WORLD_{name}": value for name, value in sizes.items()}
        elif launcher == "spawn":
            group, spawned = (rank, nodes * each), local
        if scheduler == "slurm":
            tasks, task = (nodes * each, rank) if launcher == "srun" else (nodes, node)
            env |= {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": number, "SLURM_STEP_NUM_NODES": nodes, "SLURM_PROCID": task}
            env |= {"SLURM_STEP_NUM_TASKS": tasks, "SLURM_LOCALID": local if launcher == "srun" else 0}
        job_uid = f"uid-{number}" if scheduler == "kubernetes" else None
        yield identify({key: str(value) for key, value in env.items()}, None, job_uid, group, spawned, own, passed_down)


@pytest.mark.parametrize("seed", range(10))
def test_ranks_agree_and_launches_differ(seed):
    chance = random.Random(seed)
    for _ in range(30):
        launcher, nodes, each = chance.choice(["torchrun", "mpi", "spawn", "srun"]), *chance.choices([1, 2, 3], k=2)
        scheduler = "slurm" if launcher == "srun" else chance.choice(["slurm", "kubernetes", None])
        case = (launcher, scheduler, nodes, each)
        first, second = (list(launch(chance, number, *case, attempt=0)) for number in (0, 1))
        assert [(who.rank, who.local_rank) for who in first] == [(r, r % each) for r in range(nodes * each)], case
        assert {who.world_size for who in first} == {nodes * each}, case
        assert {who.agreed for who in first} == {nodes == 1 or scheduler is not None}, case
        runs = len({(who.run_id, who.folder_name, who.trace_seed(1, {})) for who in first})
        assert runs == (1 if first[0].agreed else nodes), case
        assert first[0].folder_name != second[0].folder_name, case
        assert first[0].trace_seed(1, {}) != second[0].trace_seed(1, {}), case
        if launcher == "torchrun":
            again = next(launch(chance, 0, *case, attempt=1))
            assert (again.run_id, again.folder_name, again.attempt) == (first[0].run_id, first[0].folder_name, 1), case
            assert again.trace_seed(1, {}) != first[0].trace_seed(1, {}), case


@pytest.mark.parametrize(
    "env",
    [
        {"RANK": "first", "WORLD_SIZE": "2"},
        {"RANK": "-1", "WORLD_SIZE": "2", "LOCAL_RANK": "-1"},
        {"RANK": "0", "WORLD_SIZE": "0"},
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"},  # a batch script, which is no task
    ],
)
def test_variables_that_name_no_rank(env):
    who = identify(env, None, None, None, None, "own", "inherited")
    assert (who.run_id, who.rank, who.local_rank, who.world_size) == ("own", 0, 0, 1)


def test_the_order_in_which_a_run_id_is_chosen():
    env = {"RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "rendezvous", "SLURM_JOB_ID": "slurm"}

    def chosen(setting=None, job_uid=None):
        return identify(env, setting, job_uid, None, None, "own", "launcher").run_id

    assert (chosen("setting", "uid"), chosen(None, "uid")) == ("setting", "slurm")
    del env["SLURM_JOB_ID"]
    assert (chosen(None, "uid"), chosen()) == ("uid", "rendezvous")
    env["TORCHELASTIC_RUN_ID"] = "none"
    assert chosen() == "launcher"
