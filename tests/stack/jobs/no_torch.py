"""Tell the emulated NVML that this process uses the GPU, and wait for a file named `stop`."""

import os
import time
from pathlib import Path

Path("nvml").write_text(f"* utilization 50\n* processes {os.getpid()}:{2**30}:50\n")
while not os.path.exists("stop"):
    time.sleep(0.2)
