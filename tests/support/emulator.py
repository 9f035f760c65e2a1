"""Run jobs on the emulated GPU of tests/cudaemu. As a script, it prints the variables for `env`."""

import functools
import hashlib
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "tests" / "cudaemu"
HEADERS = {"cuda.h": "nvidia-cuda-runtime", "crt/host_defines.h": "nvidia-cuda-crt", "nvml.h": "nvidia-nvml-dev"}


def emulated(**variables):
    """The variables that put a process on the emulated GPU, plus `variables`."""
    folder = _build()
    return {
        "LD_PRELOAD": str(folder / "libcudaemu.so"),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": str(SOURCE / "control"),
        **{name: str(value) for name, value in variables.items()},
    }


def script_nvml(path, by_device=None, **every_device):
    """Write a file for CUDAEMU_NVML, and return its path. Processes that are already running follow it."""
    lines = [
        f"{device} {key} {_text(value)}\n"
        for device, values in {"*": every_device, **(by_device or {})}.items()
        for key, value in values.items()
    ]
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_text("".join(lines))
    return draft.replace(path)


def device_uuid(index=0):
    """The `hw.id` of an emulated device."""
    digits = bytes(range(16 * index, 16 * index + 16)).hex()
    return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _text(value):
    if isinstance(value, list):
        return " ".join(":".join(map(str, process)) for process in value)
    return "N/A" if value is None else value


@functools.cache
def _build():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCE.glob("*.[ch]"))))
    folder = ROOT / "build" / f"cudaemu-{digest.hexdigest()[:12]}"
    library = folder / "libcudaemu.so"
    if library.exists():
        return folder
    include = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "include")
    for header, package in HEADERS.items():
        if not (include / header).exists():
            raise RuntimeError(f"the emulated GPU needs {header}: install {package} 13.x")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # test workers may build at the same time
        flags = ["-std=gnu11", "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic", "-isystem", include]
        draft = Path(scratch, library.name)
        subprocess.run([os.environ.get("CC", "cc"), *flags, *SOURCE.glob("*.c"), "-ldl", "-o", draft], check=True)
        # One file under three names, so that the loader maps it once and the state is shared.
        for alias in ("libcuda.so.1", "libnvidia-ml.so.1"):
            Path(scratch, alias).symlink_to(library.name)
            Path(scratch, alias).replace(folder / alias)
        draft.replace(library)
    return folder


if __name__ == "__main__":
    print(*(f"{name}={value}" for name, value in emulated().items()))
