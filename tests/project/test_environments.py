"""Jobs whose surroundings matter: variables set before the import, several GPUs, a notebook."""

import json
import subprocess
import sys

from tests.support.emulator import device_uuid, emulated
from tests.support.launch import environment, launch
from torchvitals.runs.reader import read_run

TRAIN = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.utils.data.DataLoader(torch.randn(24, 4), 4):
    model(x.to(next(model.parameters()).device)).sum().backward()
    optimizer.step()
"""


def test_variables_set_before_importing_torch_are_obeyed_and_data_parallel_counts_once(tmp_path):
    script = f"""
import json, os, sys
imported_early = "torch" in sys.modules
os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="2,1")
import torch
# The emulator has no NCCL, so the replicas get plain copies.
torch.nn.parallel.comm.broadcast_coalesced = lambda tensors, devices: [[t.to(d) for t in tensors] for d in devices]
torch.cuda.nccl.is_available = lambda tensors: False
model = torch.nn.DataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)).cuda())
{TRAIN}
print(json.dumps([imported_early, torch.get_num_threads(), torch.cuda.device_count()]))
"""
    result = launch(script, tmp_path, env=emulated(CUDAEMU_DEVICES=3) | {"OMP_NUM_THREADS": "2"})
    assert result.printed == [False, 1, 2]
    last = result.run().processes[0].last
    assert (last.steps(), last.steps("eval"), last.value("torch.samples")) == (6, 0, 24)
    assert set(last.by("torch.allocator.reserved", "hw.id")) == {device_uuid(2), device_uuid(1)}


def test_a_notebook_kernel_survives_errors_and_interrupts_between_cells(tmp_path):
    cells = [
        "from torchvitals import TorchInstrumentor; TorchInstrumentor().instrument(); import torch",
        f"model = torch.nn.Linear(4, 1){TRAIN}",
        "model(torch.ones(5))",
        "def stop(*_): raise KeyboardInterrupt\nhandle = model.register_forward_hook(stop)\nmodel(torch.ones(4))",
        f"handle.remove(){TRAIN}",
    ]
    kernel = f"""
import json
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=300)
replies = [client.execute_interactive(cell, timeout=300, output_hook=id) for cell in {cells!r}]
client.stop_channels()
manager.shutdown_wait_time = 60
manager.shutdown_kernel()
print(json.dumps([reply["content"].get("ename") for reply in replies]))
"""
    env = environment(IPYTHONDIR=tmp_path / "ipython", JUPYTER_RUNTIME_DIR=tmp_path / "jupyter")
    done = subprocess.run([sys.executable, "-c", kernel], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert json.loads(done.stdout.splitlines()[-1]) == [None, None, "RuntimeError", "KeyboardInterrupt", None], (
        done.stderr
    )
    last = read_run(tmp_path / "torchvitals-runs").processes[0].last
    assert (last.steps(), last.state) == (12, "finished")
