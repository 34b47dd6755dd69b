# Prints the benchmark's results as Markdown tables.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

PEERS = ("eager", "inductor", "jax")
# These take only some cases, so each has a ratio of its own.
HAND_WRITTEN = ("liger", "helion", "cub", "flashinfer", "torchao")
LABELS = {
    "fuser": "Fuser",
    "fuser-static": "Fuser, static",
    "fuser-jax": "Fuser in JAX",
    "fuser-dynamic": "Fuser, dynamic",
    "fuser-invariant": "Fuser, invariant",
    "fuser-before": "Fuser, before",
    "eager": "eager",
    "aot_eager": "aot_eager",
    "inductor": "Inductor",
    "jax": "XLA",
    "liger": "Liger",
    "helion": "Helion",
    "cub": "CUB",
    "flashinfer": "FlashInfer",
    "torchao": "torchao",
}
# The groups of the main cases, and the family that each is averaged in.
MAIN_GROUPS = {
    "pointwise": "pointwise",
    "reductions": "reductions and normalizations",
    "normalizations": "reductions and normalizations",
    "order": "top-k",
}
PATTERN_GROUPS = ("quantize", "serve", "train", "vision", "science", "decode")
MODEL_GROUPS = ("training", "decoding")
# About what the shortest kernel takes.
MINIMUM_FLOOR_US = 2.0


def summarize(row: dict[str, Any], bandwidth: float | None, key: str = "us") -> None:
    """Adds a case's floor and ratios to its row. `key` names the time to compare."""
    systems = row["systems"]
    times = {name: result[key] for name, result in systems.items() if result.get(key)}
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
    for name in times.keys() & {"inductor", "fuser-before", *HAND_WRITTEN}:
        row[f"over_{name}"] = times[name] / times["fuser"]


def _cell(value: float | None, form: str = ".1f", scale: float = 1) -> str:
    return "" if value is None else format(value * scale, form)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(header, *rows) if any(column[1:])]
    if not columns:
        return []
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
        *(_cell(row.get(f"over_{name}"), ".2f") for name in HAND_WRITTEN),
    ]


def _means(rows: Sequence[dict[str, Any]]) -> str:
    parts = []
    for key, label in (
        ("over_best_peer", "the best peer"),
        *((f"over_{name}", LABELS[name]) for name in ("inductor", *HAND_WRITTEN)),
    ):
        if ratios := [row[key] for row in rows if key in row]:
            mean = statistics.geometric_mean(ratios)
            parts.append(
                f"{mean:.2f}x {label} over {len(ratios)} cases (worst {min(ratios):.2f}x)"
            )
    return f"Geometric mean: {', '.join(parts)}." if parts else ""


def _label(system: str, results: dict[str, Any]) -> str:
    return LABELS[system] + "*" * (system in results.get("reused", ()))


def _cases(rows: Sequence[dict[str, Any]], results: dict[str, Any]) -> list[str]:
    systems = results["systems"]
    header = ["case", "MB", "floor", *(_label(name, results) for name in systems)]
    header += ["graph", "launches", "of copy", "vs best"]
    header += [f"vs {LABELS[name]}" for name in HAND_WRITTEN]
    table = _table(header, [_row(row, systems) for row in rows])
    return [*table, "", _means(rows)] if _means(rows) else table


def _patterns(rows: Sequence[dict[str, Any]], results: dict[str, Any]) -> list[str]:
    systems = results["systems"]
    key = "graph_us" if results.get("replay") else "us"
    others, body = ("fuser-before", *HAND_WRITTEN), []
    for row in rows:
        found = [row["systems"].get(name, {}) for name in systems]
        if not any("us" in result for result in found):
            continue
        counts = (_cell(r.get("launches"), "d") or "-" for r in found if r)
        body.append(
            [
                row["name"],
                *("FAILED" if "error" in r else _cell(r.get(key)) for r in found),
                " / ".join(counts),
                _cell(row.get("over_best_peer"), ".2f"),
                *(_cell(row.get(f"over_{name}"), ".2f") for name in others),
            ]
        )
    labels = (_label(name, results) for name in systems)
    ratios = (f"vs {LABELS[name].removeprefix('Fuser, ')}" for name in others)
    return _table(["pattern", *labels, "launches", "vs best", *ratios], body)


def _outside_libraries(row: dict[str, Any], system: str) -> float | None:
    """Subtracting Inductor's share credits a system that replaces a library. One that
    beats that share alone, as in decoding, has no figure."""
    result, inductor = row["systems"][system], row["systems"].get("inductor", {})
    rest = result["kernels_us"] - inductor.get("library_us", result["library_us"])
    return rest if rest > 0 else None


def _over_inductor(row: dict[str, Any]) -> list[float | None]:
    """Inductor's figures over Fuser's. Both first steps lose that of `aot_eager`."""
    systems = row["systems"]
    tracing = systems.get("aot_eager", {}).get("first_call_s", 0)
    figures = [
        [
            systems[name]["us"],
            systems[name].get("graph_us"),
            _outside_libraries(row, name),
            systems[name].get("peak_bytes"),
            max(systems[name]["first_call_s"] - tracing, 0),
        ]
        for name in ("inductor", "fuser")
    ]
    return [a / b if a and b else None for a, b in zip(*figures)]


def _models(rows: Sequence[dict[str, Any]], results: dict[str, Any]) -> list[str]:
    header = ["model", "system", "step, ms", "graph, ms", "kernels, ms"]
    header += ["outside libraries, ms", "host, ms", "launches", "peak MB"]
    body = []
    for row in rows:
        for name, result in row["systems"].items():
            if "error" in result:
                continue
            times = [result.get(key) for key in ("us", "graph_us", "kernels_us")]
            times += [_outside_libraries(row, name), result["host_us"]]
            body.append(
                [
                    row["name"],
                    _label(name, results),
                    *(_cell(us, ".2f", 1e-3) for us in times),
                    _cell(result["launches"], "d"),
                    _cell(result.get("peak_bytes"), ".0f", 1e-6),
                    _cell(result["first_call_s"]),
                ]
            )
    table = _table([*header, "first step, s"], body)
    ratios = {r["name"]: _over_inductor(r) for r in rows if "over_inductor" in r}
    if not ratios:
        return table
    columns = ([x for x in column if x] for column in zip(*ratios.values()))
    ratios["geometric mean"] = [
        statistics.geometric_mean(column) if column else None for column in columns
    ]
    header = ["Inductor over Fuser", "step", "graph", "outside libraries", "peak"]
    body = [[name, *(_cell(x, ".2f") for x in own)] for name, own in ratios.items()]
    return [*table, "", *_table([*header, "first step"], body)]


def _summary(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Geometric means over each family of the main cases and group of patterns."""
    families = collections.defaultdict(list)
    compared = [row for row in rows if "over_best_peer" in row]
    for row in compared:
        if row["group"] in MAIN_GROUPS:
            is_sort = row["name"].startswith("sort")
            families["sort" if is_sort else MAIN_GROUPS[row["group"]]].append(row)
        elif row["group"] in PATTERN_GROUPS:
            families[row["group"]].append(row)
    if len(families.keys() & PATTERN_GROUPS) > 1:
        families["apps"] = [r for r in compared if r["group"] in PATTERN_GROUPS]
    body = []
    for family, members in families.items():
        body.append([family, str(len(members))])
        for name in ("best_peer", "inductor"):
            ratios = [row[key] for row in members if (key := f"over_{name}") in row]
            mean = statistics.geometric_mean(ratios) if ratios else None
            body[-1] += [_cell(mean, ".2f"), _cell(min(ratios, default=None), ".2f")]
    header = ["family", "cases", "vs best", "worst", "vs Inductor", "worst"]
    return ["", "### geometric means", "", *_table(header, body)] if body else []


def _first_calls(results: dict[str, Any]) -> list[str]:
    """From a definition to its first result, in a process that has compiled before."""
    # A pattern's kernels are those of an earlier case.
    rows = [
        r for r in results["cases"] if r["group"] not in (*MODEL_GROUPS, "patterns")
    ]
    body = []
    for name in results["systems"]:
        if name == "eager" or name in HAND_WRITTEN:
            continue
        found = [row["systems"].get(name, {}) for row in rows]
        for key, cache in (("first_call_s", "cold"), ("cached_call_s", "from disk")):
            if seconds := [result[key] for result in found if key in result]:
                figures = statistics.median(seconds), min(seconds), max(seconds)
                cells = (_cell(figure, scale=1e3) for figure in figures)
                body.append([f"{LABELS[name]}, {cache}", *cells, str(len(seconds))])
    if not body:
        return []
    header = ["first call", "median, ms", "least", "most", "cases"]
    lines = ["", "### compilation", "", *_table(header, body)]
    if results.get("jobs", 1) > 1 and "inductor" in results["systems"]:
        lines += ["", f"Inductor compiled up to {results['jobs']} cases at once."]
    return lines


def _launches(result: dict[str, Any]) -> list[str]:
    """A call's kernels in order. Launches that differ only in time share a line."""
    resources: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    for kernel in result["resources"]:
        resources[kernel["name"]].append(kernel)
    times = collections.defaultdict(list)
    for name, us in result.get("kernels", ()):
        own = resources[name].pop(0) if resources[name] else {}
        shapes = ("x".join(map(str, own.get(key) or ())) for key in ("grid", "block"))
        sizes = (
            _cell(own.get(k), "d") for k in ("registers per thread", "shared memory")
        )
        times[name[:70], *shapes, *sizes].append(us)
    body = [
        [name, _cell(sum(us)), str(len(us)), *rest]
        for (name, *rest), us in times.items()
    ]
    header = ["kernel", "sum", "count", "grid", "block", "registers", "shared"]
    return _table(header, body)


def _kernels(row: dict[str, Any]) -> list[str]:
    lines = []
    for system, result in row["systems"].items():
        title = ["", f"### kernels of {row['name']} under {LABELS[system]}", ""]
        if row["group"] in PATTERN_GROUPS:
            if system != "fuser-before" and "resources" in result:
                lines += [*title, *_launches(result)]
            continue
        times: dict[str, list[float]] = {}
        for name, us in result.get("kernels", ()):
            times.setdefault(name, []).append(us)
        body = [
            [name, _cell(sum(us)), str(len(us)), _cell(min(us)), _cell(max(us))]
            for name, us in sorted(times.items(), key=lambda item: -sum(item[1]))
        ]
        if body:
            lines += title
            lines += _table(["kernel", "sum", "count", "least", "most"], body)
    return lines


def plan(name: str, system: str, result: dict[str, Any], explain: bool) -> str:
    """A pattern's kernels with their schedulers, and the ops left to PyTorch."""
    graphs = result["plan"]
    fusions = [fusion for graph in graphs for fusion in graph["fusions"]]
    launches = sum(fusion["calls"] * len(fusion["kernels"]) for fusion in fusions)
    left = sum(sum(graph["left"].values()) for graph in graphs)
    lines = [f"{name} under {system}: launches {launches}, ops left to PyTorch {left}"]
    for graph in graphs:
        for number, fusion in enumerate(graph["fusions"]):
            calls = f", called {fusion['calls']} times" * (fusion["calls"] > 1)
            schedulers = ", ".join(fusion["schedulers"])
            lines.append(f"  {graph['kind']} fusion {number}{calls}: {schedulers}")
            details = (
                fusion["explanation"].splitlines() if explain else fusion["kernels"]
            )
            lines += (f"    {line}" for line in details)
        lines += (
            f"  {graph['kind']}, left: {n} x {op}" for op, n in graph["left"].items()
        )
    return "\n".join(lines)


def render(results: dict[str, Any], kernels: bool = False) -> str:
    rows = results["cases"]
    bandwidth = _cell(results.get("copy_bytes_per_s"), ".2f", 1e-12)
    copy = f" Copy: {bandwidth} TB/s." if bandwidth else ""
    lines = [f"{results.get('device')}.{copy} Times in µs."]
    if versions := results.get("versions"):
        lines.append(", ".join(map(" ".join, versions.items())) + ".")
    if package := results.get("package"):
        lines.append(f"Fuser is the package in {package}.")
    if results.get("replay"):
        lines.append("A pattern's time is that in a replayed CUDA graph.")
    if reused := results.get("reused"):
        device = results.get("reused_device") or "an unknown device"
        lines.append(f"* From an earlier run, on {device}: {', '.join(reused)}.")
    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        tabulate = _patterns if group in PATTERN_GROUPS else _cases
        table = (_models if group in MODEL_GROUPS else tabulate)(members, results)
        lines += ["", f"### {group}", "", *table] if table else []
    lines += [*_summary(rows), *_first_calls(results)]
    for row in rows if kernels else ():
        lines += _kernels(row)
    for row in rows:
        for name, result in row["systems"].items():
            for key in ("error", "graph_error"):
                if key in result:
                    reason = " ".join(result[key].split())[:300]
                    lines.append(f"FAILED {row['name']} under {name}: {reason}")
    return "\n".join(lines)
