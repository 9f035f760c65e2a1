"""Run the example and photograph the top of its report, for the README. Use a quiet machine.

python -m benchmarks.report_picture docs/images/report.png
"""

import argparse
import tempfile
from pathlib import Path

from tests.support.browser import open_page
from tests.support.launch import ROOT, cli, launch

WIDTH = 1200


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", type=Path)
    picture = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as scratch:
        job = launch(ROOT / "examples" / "train.py", scratch, env={"OTEL_RESOURCE_ATTRIBUTES": "host.name=node-1"})
        print(cli("report", job.runs, "--html", job.folder / "report.html").stdout)
        with open_page(job.folder / "report.html", width=WIDTH) as page:
            box = page.locator("#time").bounding_box()
            area = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12}
            page.screenshot(path=picture, clip=area, full_page=True)


if __name__ == "__main__":
    main()
