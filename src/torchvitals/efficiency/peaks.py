"""The dense peak of each device, by precision. Datasheets often print twice these figures, for sparse weights."""

import re

PRECISIONS = ("float32", "tf32", "float16", "bfloat16", "float8")

# TFLOP/s in that order, with the maker's document. The first pattern that is found in the name applies.
_DEVICES: tuple[tuple[str, tuple[float | None, ...], str], ...] = (
    (r"GB200", (80, 1250, 2500, 2500, 5000), "NVIDIA GB200 NVL72 datasheet"),
    (r"B200", (75, 1125, 2250, 2250, 4500), "NVIDIA HGX B200 datasheet"),
    (r"H[12]00 NVL", (60, 417, 835, 835, 1671), "NVIDIA H100 and H200 datasheets"),
    (r"H[18]00 PCIe", (51, 378, 756, 756, 1513), "NVIDIA H100 datasheet"),
    (r"G?H[128]00", (67, 495, 989, 989, 1979), "NVIDIA H100, H200 and GH200 datasheets"),
    (r"A[18]00", (19.5, 156, 312, 312, None), "NVIDIA A100 datasheet"),
    (r"A10G", (35, 35, 70, 70, None), "NVIDIA A10G datasheet"),
    (r"A10", (31.2, 62.5, 125, 125, None), "NVIDIA A10 datasheet"),
    (r"A40", (37.4, 74.8, 149.7, 149.7, None), "NVIDIA A40 datasheet"),
    (r"L40S", (91.6, 183, 362, 362, 733), "NVIDIA L40S datasheet"),
    (r"L4", (30.3, 60, 121, 121, 242), "NVIDIA L4 datasheet"),
    (r"RTX 4090$", (82.6, 82.6, 165.2, 165.2, 330.3), "NVIDIA Ada architecture whitepaper, accumulating in float32"),
    (r"V100-SXM2", (15.7, None, 125, None, None), "NVIDIA V100 datasheet"),
    (r"V100-PCIE", (14, None, 112, None, None), "NVIDIA V100 datasheet"),
    (r"T4", (8.1, None, 65, None, None), "NVIDIA T4 datasheet"),
    (r"MI3(00|25)X", (163.4, 653.7, 1307.4, 1307.4, 2614.9), "AMD Instinct MI300X and MI325X datasheets"),
)


def peak_flops(device: str, precision: str) -> float | None:
    """None for a device that is not listed, a part of one, or a precision that it has no figure for."""
    if precision not in PRECISIONS or "MIG" in device:
        return None
    figures = next((figures for pattern, figures, _ in _DEVICES if re.search(rf"\b{pattern}\b", device)), None)
    tera = figures[PRECISIONS.index(precision)] if figures else None
    return tera and tera * 1e12
