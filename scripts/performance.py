#!/usr/bin/env python3
"""Writes what `caisson bench --json` printed into the docs: performance.py FILE"""

import json
import math
import os
import platform
import re
import sys
from html import escape
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
HEADLINES = {
    "Create a sandbox, and get a first pandas result": ["create + first pandas cell, pool warm"],
    "A further cell": ["a further cell"],
    "`caisson run -- true`, with no server": ["caisson run -- true"],
    "Pause; resume; fork": ["pause", "resume + a cell", "fork + a cell"],
}
# The chart's columns, in pixels.
LABELS, TARGET, WIDTH, ROW, TOP = 330, 260, 860, 22, 44

Measure = dict[str, Any]


def number(value: float) -> str:
    """Rounds to three figures, but keeps all of a whole part."""
    places = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{min(max(places, 0), 3)}f}"


def amount(measure: Measure, key: str) -> str:
    if measure["samples"] == 0 or (key == "p99" and measure["samples"] < 10):
        return ""
    unit = measure["unit"]
    return f"{number(measure[key])}{'' if unit in ('%', '/s', '') else ' '}{unit}"


def table(heads: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def figures(report: list[Measure]) -> str:
    def cells(m: Measure) -> list[str]:
        return [m["name"], amount(m, "p50"), amount(m, "p99"), str(m["samples"])]

    def verdict(m: Measure) -> list[str]:
        met = {True: "met", False: "**missed**", None: "not measured"}[m.get("met")]
        return [number(m["ratio"]) if "ratio" in m else "", m["target"].replace(" x ", " \u00d7 "), met]

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = ".".join(platform.release().split(".")[:2])
    cgroups = 2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1
    cores = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    return "\n\n".join(
        [
            f"Measured on {cores}: {system}, Linux {kernel}, cgroup v{cgroups}.",
            table(
                ["Measure", "p50", "p99", "Samples", "Ratio", "Target", ""],
                [cells(m) + verdict(m) for m in report if "target" in m],
            ),
            table(
                ["Baselines, and measures with no target", "p50", "p99", "Samples"],
                [cells(m) for m in report if "target" not in m],
            ),
        ]
    )


def chart(report: list[Measure]) -> str:
    judged = [m for m in report if "used" in m]
    bottom, line = TOP + ROW * len(judged), LABELS + TARGET
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328" role="img">',
        "<title>How much of its target each measure uses</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="22" font-weight="bold">How much of its target each uses (less is better)</text>',
        f'<text x="{line}" y="{TOP - 8}" text-anchor="middle">target</text>',
        f'<path d="M{line} {TOP - 4}V{bottom}" stroke="#1f2328" stroke-dasharray="3"/>',
    ]
    for row, m in enumerate(judged):
        y, length = TOP + ROW * row, min(round(TARGET * m["used"]), WIDTH - LABELS - 100)
        colour, remark = ("#4878a8", "") if m["met"] else ("#d1602d", " missed")
        shapes += [
            f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(m["name"])}</text>',
            f'<rect x="{LABELS}" y="{y + 1}" width="{length}" height="15" fill="{colour}"/>',
            f'<text x="{max(LABELS + length, line) + 6}" y="{y + 13}">{m["used"]:.0%}{remark}</text>',
        ]
    return "\n".join([*shapes, "</svg>\n"])


def replace(text: str, before: str, after: str, new: str) -> str:
    head, found, rest = text.partition(before)
    if not found or after not in rest:
        sys.exit(f"performance.py: the docs lack {before!r} or {after!r}")
    return head + before + new + rest[rest.index(after) :]


def main(file: str) -> None:
    report = json.loads(Path(file).read_text())
    medians = {m["name"]: number(m["p50"]) for m in report}
    readme, page = REPOSITORY / "README.md", REPOSITORY / "docs/performance.md"
    headlines = readme.read_text()
    for label, names in HEADLINES.items():
        if not medians.keys() >= set(names):
            sys.exit(f"performance.py: {file} lacks {names[0]!r}: measure every part")
        headlines = replace(headlines, f"| {label} | ", " ms |", "; ".join(medians[name] for name in names))
    page.write_text(replace(page.read_text(), "<!-- figures -->\n", "\n<!-- end -->", figures(report)))
    page.with_suffix(".svg").write_text(chart(report))
    readme.write_text(headlines)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
