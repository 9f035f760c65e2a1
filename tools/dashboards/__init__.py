"""The Grafana dashboards, as code. `make dashboards` writes them to collector-config/grafana/dashboards/."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from tools.dashboards import fleet, gpu, job

FOLDER = Path(__file__).resolve().parents[2] / "collector-config/grafana/dashboards"


def render() -> dict[str, str]:
    """JSON by file name."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    boards = {"fleet.json": fleet.build(), "job.json": job.build(), "gpu.json": gpu.build()}
    return {name: encoder.encode(board) + "\n" for name, board in boards.items()}
