# Prints the benchmark's results as Markdown tables.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

PEERS = ("eager", "inductor", "jax")
# About what the shortest kernel takes.
MINIMUM_FLOOR_US = 2.0


def summarize(row: dict[str, Any], bandwidth: float | None) -> None:
    """Adds a case's floor and ratios to its row."""
    systems = row["systems"]
    times = {name: result["us"] for name, result in systems.items() if "us" in result}
    sizes = [result["bytes"] for result in systems.values() if "bytes" in result]
    if sizes and bandwidth:
        row["bytes"] = sizes[0]
        row["floor_us"] = max(sizes[0] / bandwidth * 1e6, MINIMUM_FLOOR_US)
    if "fuser" not in times:
        return
    if "floor_us" in row:
        row["share_of_copy"] = row["floor_us"] / times["fuser"]
    if peers := [times[peer] for peer in PEERS if peer in times]:
        row["over_best_peer"] = min(peers) / times["fuser"]
    if "inductor" in times:
        row["over_inductor"] = times["inductor"] / times["fuser"]


def _cell(value: float | None, form: str = ".1f", scale: float = 1) -> str:
    return "" if value is None else format(value * scale, form)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(header, *rows) if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in columns]

    def line(cells: Iterable[str]) -> str:
        first, *rest = zip(cells, widths)
        padded = [
            first[0].ljust(first[1]),
            *(cell.rjust(width) for cell, width in rest),
        ]
        return f"| {' | '.join(padded)} |"

    top, *body = zip(*columns)
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return [line(top), line(rule), *map(line, body)]


def _row(row: dict[str, Any], systems: Sequence[str]) -> list[str]:
    results = [row["systems"].get(name, {}) for name in systems]
    ours = row["systems"].get("fuser", {})
    return [
        row["name"],
        _cell(row.get("bytes"), scale=1e-6),
        _cell(row.get("floor_us")),
        *("FAILED" if "error" in r else _cell(r.get("us")) for r in results),
        _cell(ours.get("graph_us")),
        _cell(ours.get("launches"), "d"),
        _cell(row.get("share_of_copy"), ".0%"),
        _cell(row.get("over_best_peer"), ".2f"),
    ]


def _means(rows: Sequence[dict[str, Any]]) -> str:
    parts = []
    for key, label in (
        ("over_best_peer", "the best peer"),
        ("over_inductor", "Inductor"),
    ):
        if ratios := [row[key] for row in rows if key in row]:
            mean = statistics.geometric_mean(ratios)
            parts.append(
                f"{mean:.2f}x {label} over {len(ratios)} cases (worst {min(ratios):.2f}x)"
            )
    return f"Geometric mean: {', '.join(parts)}." if parts else ""


def _medians(rows: Sequence[dict[str, Any]], systems: Sequence[str], key: str) -> str:
    parts = []
    for name in systems:
        results = (row["systems"].get(name, {}) for row in rows)
        if seconds := [r[key] for r in results if key in r]:
            parts.append(f"{name} {statistics.median(seconds) * 1e3:.1f} ms")
    return ", ".join(parts)


def render(results: dict[str, Any]) -> str:
    rows, systems = results["cases"], results["systems"]
    bandwidth = _cell(results.get("copy_bytes_per_s"), ".2f", 1e-12) or "?"
    lines = [f"{results.get('device')}. Copy: {bandwidth} TB/s. Times in µs."]
    if results.get("reused"):
        lines.append(f"From an earlier run: {', '.join(results['reused'])}.")
    header = [
        "case",
        "MB",
        "floor",
        *systems,
        "graph",
        "launches",
        "of copy",
        "vs best",
    ]
    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        lines += ["", f"### {group}", ""]
        lines += _table(header, [_row(row, systems) for row in members])
        notes = [_means(members)]
        if group == "training":
            notes += [
                f"First step of {row['name']}: {_medians([row], systems, 'first_call_s')}."
                for row in members
            ]
        if any(notes):
            lines += ["", *filter(None, notes)]
    kernels = [row for row in rows if row["group"] != "training"]
    for key, label in (
        ("first_call_s", "First call"),
        ("cached_call_s", "From the disk cache"),
    ):
        if medians := _medians(kernels, systems, key):
            lines += ["", f"{label}, median: {medians}."]
    for row in rows:
        for name, result in row["systems"].items():
            for key in ("error", "graph_error"):
                if key in result:
                    reason = " ".join(result[key].split())[:300]
                    lines.append(f"FAILED {row['name']} under {name}: {reason}")
    return "\n".join(lines)
