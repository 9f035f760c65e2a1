"""Turn recorded `nvidia-smi -q` output, XML or text, into keys for the emulated NVML."""

import re
from xml.etree import ElementTree

MIB = 2**20
# Each key's factor from nvidia-smi's unit, and where the formats of different drivers keep it.
FIGURES = {
    "memory_total": (MIB, "fb_memory_usage/total", "shared_fb_memory_usage/total"),
    "memory_used": (MIB, "fb_memory_usage/used", "shared_fb_memory_usage/used"),
    "memory_free": (MIB, "fb_memory_usage/free", "shared_fb_memory_usage/free"),
    "memory_reserved": (MIB, "fb_memory_usage/reserved", "shared_fb_memory_usage/reserved"),
    "utilization": (1, "utilization/gpu_util", "utilization/gpu"),
    "temperature": (1, "temperature/gpu_temp", "temperature/gpu_current_temp"),
    "power_mw": (
        1000,
        "gpu_power_readings/average_power_draw",
        "gpu_power_readings/instant_power_draw",
        "gpu_power_readings/power_draw",
        "power_readings/power_draw",
    ),
    "power_limit_mw": (1000, "gpu_power_readings/current_power_limit", "power_readings/enforced_power_limit"),
    "sm_mhz": (1, "clocks/sm_clock", "clocks/sm"),
    "memory_mhz": (1, "clocks/mem_clock", "clocks/memory"),
    "max_sm_mhz": (1, "max_clocks/sm_clock", "max_clocks/sm"),
    "max_memory_mhz": (1, "max_clocks/mem_clock", "max_clocks/memory"),
    "ecc_corrected": (1, "ecc_errors/volatile/dram_correctable"),
    "ecc_uncorrected": (1, "ecc_errors/volatile/dram_uncorrectable"),
}
THROTTLE_BITS = {"idle": 0x1, "sw_power_cap": 0x4, "hw_slowdown": 0x8, "sw_thermal": 0x20, "hw_thermal": 0x40}
NOT_RECORDED = dict.fromkeys(("energy_mj", "pcie_tx_bytes", "nvlink_tx_kib", "xid_errors"))


def recorded_devices(path):
    """Keys by device index: the boards, then their MIG instances."""
    text = path.read_text()
    boards = ElementTree.fromstring(text).findall("gpu") if path.suffix == ".xml" else [_last_text_report(text)]
    devices = [_board(board) for board in boards]
    for index, board in enumerate(boards):
        for instance in board.iter("mig_device"):
            memory = {key: value for key, value in _figures(instance).items() if key.startswith("memory_")}
            devices.append({**memory, "mig_parent": index, "name": devices[index]["name"]})
    return dict(enumerate(devices))


def _board(element):
    reasons = [
        reason
        for group in ("clocks_event_reasons", "clocks_throttle_reasons")
        for reason in element.iterfind(f"{group}/*")
        if reason.text in ("Active", "Not Active")
    ]
    active = [reason.tag for reason in reasons if reason.text == "Active"]
    mask = sum(bit for name, bit in THROTTLE_BITS.items() if any(name in tag for tag in active))
    name = element.findtext("product_name")
    return {**_figures(element), **NOT_RECORDED, "name": name, "throttle_reasons": mask if reasons else None}


def _figures(element):
    figures = {}
    for key, (factor, *paths) in FIGURES.items():
        numbers = (re.match(r"[\d.]+", element.findtext(path) or "") for path in paths)
        figures[key] = next((round(float(number[0]) * factor) for number in numbers if number), None)
    return figures


def _last_text_report(text):
    """The indented report, as the elements that the XML one would have."""
    lines = text.rpartition("NVSMI LOG")[2].partition("\n####")[0].partition("\nGPU 0000")[2].splitlines()[1:]
    root = ElementTree.Element("gpu")
    open_elements = [(0, root)]
    for line in filter(str.strip, lines):
        name, _, value = line.partition(" : ")
        indent = len(line) - len(line.lstrip())
        while len(open_elements) > 1 and open_elements[-1][0] >= indent:
            open_elements.pop()
        element = ElementTree.SubElement(open_elements[-1][1], re.sub(r"\W+", "_", name.strip().lower()))
        element.text = value.strip()
        open_elements.append((indent, element))
    return root
