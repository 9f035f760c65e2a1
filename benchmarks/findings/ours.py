"""Run a case under the real launcher, and score what `torchvitals report --json` says."""

import json

from tests.support.launch import cli, finish, start


def run(case, folder):
    """Whether the answer is right, and the answer."""
    process = start(case.script, folder, json.dumps(case.options), env=case.environment(folder), ranks=case.ranks)
    result = finish(process, folder, status=None if case.kind in ("oom", "killed") else 0)
    findings = json.loads(cli("report", result.runs, "--json").stdout)["findings"]
    warnings = [finding for finding in findings if finding["severity"] != "info"]
    if not warnings:
        return ("right" if case.kind is None else "wrong"), "no warning"
    first = warnings[0]
    right = (
        first["kind"] == case.kind
        and case.says in first["summary"]
        and case.rank in (None, first["rank"])
        and (case.module is None or (first["module"] or "").endswith(case.module))
    )
    others = "".join(f" (+{finding['kind']})" for finding in warnings[1:])
    return ("right" if right else "wrong"), f"{first['kind']}: {first['summary']}{others}"
