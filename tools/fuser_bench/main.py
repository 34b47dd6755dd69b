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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fuser_bench import report, supervisor
from fuser_bench.supervisor import Task

_DESCRIPTION = """Times Fuser beside its peers, after checking its results.
A time is the sum of a call's kernels in the CUDA profiler, over 24 calls whose inputs
are never in L2. The floor is the case's bytes over the copy bandwidth."""
_DEFAULT_GROUPS = "host,pointwise,reductions,normalizations,order"
_DEFAULT_SYSTEMS = ("fuser", *report.PEERS, *report.HAND_WRITTEN)
# These are compiled only by torch.compile, so they take no single kernels.
_COMPILED = ("fuser-dynamic", "fuser-invariant", "aot_eager")
_SYSTEMS = (*_DEFAULT_SYSTEMS, "fuser-static", "fuser-jax", *_COMPILED)
_PACKAGES = (
    *("mlir-fuser", "torch", "triton", "jax", "liger-kernel", "helion"),
    *("nvidia-cuda-cccl", "flashinfer-python", "torchao"),
)
_ALIASES = {"apps": report.PATTERN_GROUPS, "models": report.MODEL_GROUPS}
# The systems that take any PyTorch function.
_BACKENDS = ("fuser", "eager", "inductor", *_COMPILED)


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
        "reversed and equal keys), run_time_k, backward; "
        + "".join(f"{a} ({', '.join(groups)}); " for a, groups in _ALIASES.items())
        + "or all",
    )
    add(
        "--systems",
        type=names,
        help=f"default those of {','.join(_DEFAULT_SYSTEMS)} that are installed; also "
        "fuser-static (static shapes) and fuser-jax (fuser.jax.jit), for single "
        "kernels, and fuser-dynamic (dynamic=True), fuser-invariant (batch invariance) "
        "and aot_eager (tracing alone), for patterns and models",
    )
    add(
        "--device",
        choices=("cuda", "sim"),
        default="cuda",
        help="sim: check small sizes on the simulator, and print each pattern's plan",
    )
    add("--shrink", type=int, default=512, help="divides a pattern's sizes for sim")
    add(
        "--plan",
        action="store_true",
        help="print each pattern's kernels and the ops left to PyTorch, at full size; "
        "this runs nothing and needs no GPU",
    )
    add("--explain", action="store_true", help="add schedules and reasons to a plan")
    add("--chip", default="sm_90", help="the GPU that a plan is for (default: sm_90)")
    add("--ptx", type=Path, help="write the PTX of a plan's kernels into this folder")
    add("--json", type=Path, help="write the results here, after every measurement")
    add("--reuse", type=Path, help="take the systems that are not run from this JSON")
    add("--load", type=Path, help="run nothing, and report the results in this JSON")
    add("--plots", type=Path, help="draw SVG plots into this folder (needs matplotlib)")
    add("--kernels", action="store_true", help="also list each kernel's time")
    add(
        "--jobs",
        type=int,
        default=max((os.cpu_count() or 1) // 2, 1),
        help="processes that compile at once; with 1, each system compiles on an "
        "otherwise idle machine (default: half of the cores)",
    )
    add(
        "--caches",
        type=Path,
        help="keep the compilers' caches in this folder, so that a second run is warm",
    )
    add("--no-graphs", action="store_true", help="skip the CUDA graph replays")
    add(
        "--replay",
        action="store_true",
        help="compare patterns by their time in a replayed CUDA graph, which is right "
        "for kernels that overlap",
    )
    add("--timeout", type=float, default=45, help="seconds for one measurement")
    add("--budget", type=float, help="report what is done after this many seconds")
    add("--list", action="store_true", help="print the selected cases and stop")
    options = parser.parse_args(argv)
    if unknown := set(options.systems or ()) - set(_SYSTEMS):
        parser.error(
            f"unknown system {min(unknown)}; choose from {', '.join(_SYSTEMS)}"
        )
    if min(options.jobs, options.shrink) < 1:
        parser.error("--jobs and --shrink must be at least 1")
    if options.plan:
        options.device = "sim"
        options.groups = options.groups or ["apps"]
    if (options.ptx or options.explain) and options.device != "sim":
        parser.error("--ptx and --explain need --plan or --device sim")
    if options.plots and not importlib.util.find_spec("matplotlib"):
        parser.error("--plots needs the package matplotlib")
    return options


def _select(options: argparse.Namespace) -> dict[str, str]:
    """The group of each selected case."""
    from fuser_bench.cases import ALL_CASES
    from fuser_bench.models import MODELS
    from fuser_bench.patterns import PATTERNS

    known = {"host": "host", **{name: case.group for name, case in ALL_CASES.items()}}
    known |= {name: pattern.group for name, pattern in PATTERNS.items()} | MODELS
    asked = options.groups or _DEFAULT_GROUPS.split(",")
    groups = [group for name in asked for group in _ALIASES.get(name, [name])]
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


def _tasks(groups: dict[str, str], options: argparse.Namespace) -> list[Task]:
    """What each installed system can run of these cases."""
    from fuser_bench import pattern_peers
    from fuser_bench.cases import ALL_CASES
    from fuser_bench.hand_written import HAND_WRITTEN
    from fuser_bench.patterns import PATTERNS

    def takes(system: str, name: str) -> bool:
        task = Task(name, system, groups[name])
        is_fuser = system.startswith("fuser") and system != "fuser-jax"
        if options.plan and not (task.is_pattern and is_fuser):
            return False
        if task.is_pattern and options.device == "sim" and not options.systems:
            return is_fuser
        if system in pattern_peers.ADAPTERS:
            is_timed = options.device == "cuda" and task.is_pattern
            return is_timed and pattern_peers.takes(system, PATTERNS[name])
        if task.is_pattern or task.is_model:
            return system in _BACKENDS
        if system in _COMPILED:
            return False
        if system in HAND_WRITTEN:
            is_case = options.device == "cuda" and name in ALL_CASES
            return is_case and HAND_WRITTEN[system].takes(ALL_CASES[name])
        return "jax" not in system or bool(importlib.util.find_spec("jax"))

    systems = options.systems or _DEFAULT_SYSTEMS
    return [Task(n, s, groups[n]) for n in groups for s in systems if takes(s, n)]


def _run(
    tasks: Sequence[Task], settings: supervisor.Settings
) -> Iterator[tuple[Task, dict[str, Any]]]:
    """Each kind of task has workers of its own, which end before the next start."""
    from fuser_bench.patterns import PATTERNS

    kernels = [task for task in tasks if not task.is_pattern and not task.is_model]
    patterns = [task for task in tasks if task.is_pattern]
    patterns.sort(key=lambda task: not PATTERNS[task.name].compiles_slowly)
    yield from supervisor.run(kernels and [Task("copy", ""), *kernels], settings)
    yield from supervisor.run_in_turns(patterns, settings)
    yield from supervisor.run([task for task in tasks if task.is_model], settings)


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _reuse(path: Path, rows: dict[str, Any], results: dict[str, Any]) -> None:
    """Takes the systems that do not run now, and Fuser's earlier times if it does."""
    try:
        earlier = json.loads(path.read_text())
        names = {n: n for n in earlier["systems"] if n not in results["systems"]}
        if "fuser" in earlier["systems"] and "fuser" in results["systems"]:
            names.pop("fuser-before", None)
            names["fuser"] = "fuser-before"
        for row in earlier["cases"]:
            if row["name"] in rows:
                kept = {names[n]: r for n, r in row["systems"].items() if n in names}
                rows[row["name"]]["systems"].update(kept)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"fuser-bench: error: cannot reuse {path}: {error}")
    results["reused"] = list(names.values())
    results["reused_device"] = earlier.get("device")
    results["systems"] += results["reused"]


def _announce(
    task: Task, result: dict[str, Any], seconds: float, explain: bool
) -> None:
    if "error" in result:
        outcome = f"FAILED: {' '.join(result['error'].split())[:200]}"
    else:
        outcome = f"{result['us']:.1f} µs" if "us" in result else "ok"
    stamp = f"[{seconds:5.1f} s]"
    print(stamp, task.name, task.system, outcome, file=sys.stderr, flush=True)
    if "plan" in result:
        print(report.plan(task.name, task.system, result, explain), flush=True)


def _measure(
    groups: dict[str, str], options: argparse.Namespace
) -> tuple[dict[str, Any], bool]:
    """The results, and whether every measurement succeeded."""
    tasks = _tasks(groups, options)
    if not tasks:
        sys.exit("fuser-bench: error: none of these systems takes any of these cases")
    rows: dict[str, Any] = {
        name: {"name": name, "group": group, "systems": {}}
        for name, group in groups.items()
    }
    running = {task.system for task in tasks}
    results: dict[str, Any] = {
        "versions": _versions(),
        "package": importlib.import_module("fuser").__path__[0],
        "systems": [s for s in options.systems or _DEFAULT_SYSTEMS if s in running],
        "jobs": options.jobs,
        "replay": options.replay,
        "cases": list(rows.values()),
    }
    if options.reuse:
        _reuse(options.reuse, rows, results)
    left, failed, start = len(tasks), False, time.monotonic()
    told = ("device", "replay", "kernels", "plan", "shrink", "chip")
    job = {name: getattr(options, name) for name in told}
    job |= {"graphs": not options.no_graphs, "ptx": options.ptx and str(options.ptx)}
    deadline = start + (options.budget or 10**6)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty,
        contextlib.suppress(TimeoutError),
    ):
        caches = str(options.caches.resolve()) if options.caches else empty
        settings = supervisor.Settings(
            job, caches, options.jobs, options.timeout, deadline
        )
        for task, result in _run(tasks, settings):
            failed = failed or "error" in result
            results["device"] = result.pop("device", results.get("device"))
            if task.name == "copy":
                results["copy_bytes_per_s"] = result.get("bytes_per_s")
                continue
            left -= 1
            _announce(task, result, time.monotonic() - start, options.explain)
            rows[task.name]["systems"][task.system] = result
            key = "graph_us" if options.replay and task.is_pattern else "us"
            report.summarize(rows[task.name], results.get("copy_bytes_per_s"), key)
            if options.json:
                options.json.write_text(json.dumps(results))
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
        sys.exit("fuser-bench: error: there is no GPU; try --device sim or --plan")
    results, succeeded = _measure(groups, options)
    _present(results, options)
    return 0 if succeeded else 1
