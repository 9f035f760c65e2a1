"""How long the op graph of a 12-layer transformer takes to record and to draw: `python -m benchmarks.graph`."""

import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import torchvitals
from tests.support.browser import open_page

PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
CLICK = f"""async (selector) => {{
  const start = performance.now();
  document.querySelector(selector).dispatchEvent(new MouseEvent("click", {{ bubbles: true }}));
  {PAINTED};
  return performance.now() - start;
}}"""


def cpu_seconds(page):
    """Of all the browser's renderer processes, since they started."""
    processes = page.context.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(process["cpuTime"] for process in processes if process["type"] == "renderer")


def main():
    torch.set_num_threads(1)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True), 12)
    start = time.perf_counter()
    graph = torchvitals.visualize(model, torch.randn(2, 64, 256))
    print(f"{graph}, recorded in {time.perf_counter() - start:.1f} s")
    with tempfile.TemporaryDirectory() as folder, open_page(graph.save(Path(folder, "graph.html"))) as page:
        opened = page.evaluate(f"async () => {{ {PAINTED}; return performance.now(); }}")
        used = cpu_seconds(page)
        print(f"opens collapsed in {opened / 1000:.2f} s ({used:.2f} s of CPU)")
        for action, selector in (("a layer opens", '[data-path="layers.5"]'), ("everything opens", "#expand")):
            took, before, used = page.evaluate(CLICK, selector), used, cpu_seconds(page)
            print(f"{action} in {took / 1000:.2f} s ({used - before:.2f} s of CPU)")
    assert opened < 3000, "the page must open in under 3 s"


if __name__ == "__main__":
    main()
