# The command line of fuser-bench.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuser_bench import report, supervisor
from fuser_bench.supervisor import Task

_DESCRIPTION = """Times Fuser beside its peers, after checking it against float64.
A time is the sum of a call's kernels in the CUDA profiler, over 24 calls whose inputs
are never in L2. The floor is the case's bytes over the copy bandwidth."""
_DEFAULT_GROUPS = "host,pointwise,reductions,normalizations,order"
_DEFAULT_SYSTEMS = ("fuser", *report.PEERS, *report.HAND_WRITTEN)
_SYSTEMS = (*_DEFAULT_SYSTEMS, "fuser-static")
_PACKAGES = ("mlir-fuser", "torch", "triton", "jax", "liger-kernel", "nvidia-cuda-cccl")
_TRAINED = ("fuser", "eager", "inductor")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return [name for name in text.split(",") if name]

    parser = argparse.ArgumentParser(prog="fuser-bench", description=_DESCRIPTION)
    add = parser.add_argument
    add("cases", nargs="*", help="parts of case names, or patterns such as 'top*f32*'")
    add(
        "--groups",
        type=names,
        help=f"default {_DEFAULT_GROUPS}; also sweep (row widths), patterns (sorted, "
        "reversed and equal keys), run_time_k, backward, training, or all",
    )
    add(
        "--systems",
        type=names,
        default=_DEFAULT_SYSTEMS,
        help=f"default those of {','.join(_DEFAULT_SYSTEMS)} that are installed; also "
        "fuser-static (static shapes)",
    )
    add(
        "--device",
        choices=("cuda", "sim"),
        default="cuda",
        help="sim: a small self-test",
    )
    add("--json", type=Path, help="write the results here, after every measurement")
    add("--reuse", type=Path, help="take the systems that are not run from this JSON")
    add("--load", type=Path, help="run nothing, and report the results in this JSON")
    add("--plots", type=Path, help="draw SVG plots into this folder (needs matplotlib)")
    add("--kernels", action="store_true", help="also list each kernel's time")
    add(
        "--jobs",
        type=int,
        default=max((os.cpu_count() or 1) // 2, 1),
        help="processes for Inductor's compilations; with 1, each system compiles on an "
        "otherwise idle machine (default: half of the cores)",
    )
    add("--no-graphs", action="store_true", help="skip the CUDA graph replays")
    add("--timeout", type=float, default=45, help="seconds for one measurement")
    add("--budget", type=float, help="report what is done after this many seconds")
    add("--list", action="store_true", help="print the selected cases and stop")
    options = parser.parse_args(argv)
    if unknown := set(options.systems) - set(_SYSTEMS):
        parser.error(
            f"unknown system {min(unknown)}; choose from {', '.join(_SYSTEMS)}"
        )
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.plots and not importlib.util.find_spec("matplotlib"):
        parser.error("--plots needs the package matplotlib")
    return options


def _select(options: argparse.Namespace) -> dict[str, str]:
    """The group of each selected case."""
    from fuser_bench.cases import ALL_CASES
    from fuser_bench.training import MODELS

    known = {"host": "host", **{name: case.group for name, case in ALL_CASES.items()}}
    known.update(dict.fromkeys(MODELS, "training"))
    groups = options.groups or _DEFAULT_GROUPS.split(",")
    if unknown := set(groups) - {"all", *known.values()}:
        sys.exit(f"fuser-bench: error: unknown group {min(unknown)}")
    selected = {n: group for n, group in known.items() if {group, "all"} & set(groups)}
    matched: set[str] = set()
    for pattern in options.cases:
        found = fnmatch.filter(selected, f"*{pattern}*")
        if not found and not options.groups:
            found = fnmatch.filter(known, f"*{pattern}*")
        if not found:
            sys.exit(f"fuser-bench: error: no case matches {pattern!r}; see --list")
        matched.update(found)
    return {n: known[n] for n in known if n in matched} if options.cases else selected


def _plan(groups: dict[str, str], options: argparse.Namespace) -> list[Task]:
    """What each installed system can run of these cases."""
    from fuser_bench.cases import ALL_CASES
    from fuser_bench.hand_written import HAND_WRITTEN

    def takes(system: str, name: str) -> bool:
        if groups[name] == "training":
            return system in _TRAINED
        if system in HAND_WRITTEN:
            is_case = options.device == "cuda" and name in ALL_CASES
            return is_case and HAND_WRITTEN[system].takes(ALL_CASES[name])
        return system != "jax" or bool(importlib.util.find_spec(system))

    return [Task(n, s) for n in groups for s in options.systems if takes(s, n)]


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _reuse(path: Path, rows: dict[str, Any], results: dict[str, Any]) -> None:
    try:
        earlier = json.loads(path.read_text())
        names = [name for name in earlier["systems"] if name not in results["systems"]]
        for row in earlier["cases"]:
            if row["name"] in rows:
                kept = {n: r for n, r in row["systems"].items() if n in names}
                rows[row["name"]]["systems"].update(kept)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"fuser-bench: error: cannot reuse {path}: {error}")
    results["systems"] = [*results["systems"], *names]
    results["reused"] = names


def _measure(
    groups: dict[str, str], options: argparse.Namespace
) -> tuple[dict[str, Any], bool]:
    """The results, and whether every measurement succeeded."""
    tasks = _plan(groups, options)
    rows: dict[str, Any] = {
        name: {"name": name, "group": group, "systems": {}}
        for name, group in groups.items()
    }
    results: dict[str, Any] = {
        "versions": _versions(),
        "systems": [s for s in options.systems if any(t.system == s for t in tasks)],
        "jobs": options.jobs,
        "cases": list(rows.values()),
    }
    if options.reuse:
        _reuse(options.reuse, rows, results)
    # The models need most of the memory, so their workers start when the others end.
    rounds = [
        [task for task in tasks if task.is_training == wanted]
        for wanted in (False, True)
    ]
    if rounds[0]:
        rounds[0].insert(0, Task("copy", ""))
    left, failed, start = sum(map(len, rounds)), False, time.monotonic()
    job = {"device": options.device, "graphs": not options.no_graphs}
    deadline = start + (options.budget or 10**6)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches,
        contextlib.suppress(TimeoutError),
    ):
        settings = supervisor.Settings(
            job, caches, options.jobs, options.timeout, deadline
        )
        for (name, system), result in (
            done for each in rounds for done in supervisor.run(each, settings)
        ):
            left, failed = left - 1, failed or "error" in result
            results["device"] = result.pop("device", results.get("device"))
            if name == "copy":
                results["copy_bytes_per_s"] = result.get("bytes_per_s")
            else:
                stamp = f"[{time.monotonic() - start:5.1f} s]"
                outcome = "FAILED" if "error" in result else f"{result['us']:.1f} µs"
                print(stamp, name, system, outcome, file=sys.stderr, flush=True)
                rows[name]["systems"][system] = result
                report.summarize(rows[name], results.get("copy_bytes_per_s"))
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    if left:
        print(f"out of time; {left} measurements left", file=sys.stderr)
    return results, not failed and not left


def _present(results: dict[str, Any], options: argparse.Namespace) -> None:
    print(report.render(results, options.kernels))
    if options.plots:
        from fuser_bench import plots

        plots.draw(results, options.plots)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    if options.load:
        try:
            _present(json.loads(options.load.read_text()), options)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"fuser-bench: error: cannot report {options.load}: {error!r}")
        return 0
    if not importlib.util.find_spec("torch") or not importlib.util.find_spec("fuser"):
        sys.exit("fuser-bench: error: this Python needs the packages fuser and torch")
    groups = _select(options)
    if options.list:
        print("\n".join(f"{group:15}{name}" for name, group in groups.items()))
        return 0
    if (
        options.device == "cuda"
        and not importlib.import_module("torch").cuda.device_count()
    ):
        sys.exit(
            "fuser-bench: error: there is no GPU; --device sim tests the benchmark"
        )
    results, succeeded = _measure(groups, options)
    _present(results, options)
    return 0 if succeeded else 1
