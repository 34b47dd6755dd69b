# The command line of fuser-bench, and the supervisor of its worker process.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fuser_bench import report

_DESCRIPTION = """Times Fuser beside its peers, after checking it against float64.
A time is the sum of a call's kernels in the CUDA profiler, over 24 calls whose inputs
are never in L2. The floor is the case's bytes over the copy bandwidth."""
_DEFAULT_GROUPS = "host,pointwise,reductions,normalizations,order"
_SYSTEMS = ("fuser", "fuser-static", *report.PEERS)
_TRAINED = ("fuser", "eager", "inductor")
# A worker's imports, and a whole model's compilation, come on top of --timeout.
_START_SECONDS = 60
_TRAINING_SECONDS = 240
_WORKER = ("-m", "fuser_bench.worker")
Task = tuple[str, str]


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
        "reversed and equal keys), run_time_k, training, or all",
    )
    add(
        "--systems",
        type=names,
        default=["fuser", *report.PEERS],
        help="default fuser,eager,inductor,jax; also fuser-static (static shapes)",
    )
    add(
        "--device",
        choices=("cuda", "sim"),
        default="cuda",
        help="sim: a small self-test",
    )
    add("--json", type=Path, help="write the results here, after every measurement")
    add("--reuse", type=Path, help="take the systems that are not run from this JSON")
    add("--no-graphs", action="store_true", help="skip the CUDA graph replays")
    add("--timeout", type=float, default=45, help="seconds for one measurement")
    add("--budget", type=float, help="report what is done after this many seconds")
    add("--list", action="store_true", help="print the selected cases and stop")
    options = parser.parse_args(argv)
    if unknown := set(options.systems) - set(_SYSTEMS):
        parser.error(
            f"unknown system {min(unknown)}; choose from {', '.join(_SYSTEMS)}"
        )
    return options


def _select(options: argparse.Namespace) -> dict[str, str]:
    """The group of each selected case."""
    from fuser_bench.cases import ALL_CASES
    from fuser_bench.training import MODELS

    # Host time comes first, since the profiler slows launches once it has run.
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


def _environment(caches: str) -> dict[str, str]:
    """Empty caches make every first call a cold one."""
    tools = str(Path(__file__).parents[1])
    path = os.pathsep.join(filter(None, (tools, os.environ.get("PYTHONPATH"))))
    folders = (
        "FUSER_CACHE_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "CUDA_CACHE_PATH",
    )
    return {
        **os.environ,
        **{name: os.path.join(caches, name.lower()) for name in folders},
        "PYTHONPATH": path,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


@contextlib.contextmanager
def _worker(
    tasks: Sequence[Task], options: argparse.Namespace, caches: str
) -> Iterator[queue.Queue[str]]:
    """Starts a worker. Its results arrive as lines, and "" marks its end."""
    reader, writer = os.pipe()
    process = subprocess.Popen(
        [sys.executable, *_WORKER],
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        pass_fds=[writer],
        env=_environment(caches),
        text=True,
        start_new_session=True,
    )
    os.close(writer)
    lines: queue.Queue[str] = queue.Queue()

    def relay() -> None:
        with os.fdopen(reader) as events:
            for line in events:
                lines.put(line)
        lines.put("")

    threading.Thread(target=relay, daemon=True).start()
    try:
        assert process.stdin
        job = {"device": options.device, "graphs": not options.no_graphs}
        with process.stdin:
            json.dump({**job, "descriptor": writer, "tasks": tasks}, process.stdin)
        yield lines
    finally:
        # Inductor's compile processes are in the worker's group, and go with it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _run(
    tasks: list[Task], options: argparse.Namespace, caches: str
) -> Iterator[tuple[Task, dict[str, Any]]]:
    """Yields each task's result, and starts a new worker when one is lost."""
    deadline = time.monotonic() + (options.budget or 10**6)
    while tasks:
        with _worker(tasks, options, caches) as lines:
            extra = _START_SECONDS
            while tasks:
                task = tasks[0]
                limit = options.timeout + extra
                limit += _TRAINING_SECONDS if task[0].startswith("train") else 0
                try:
                    line = lines.get(
                        timeout=max(min(limit, deadline - time.monotonic()), 0)
                    )
                    result = json.loads(line) if line else {"error": "the process died"}
                except queue.Empty:
                    if time.monotonic() >= deadline:
                        print(
                            f"out of time; {len(tasks)} measurements left",
                            file=sys.stderr,
                        )
                        return
                    line, result = "", {"error": f"no result after {limit:.0f} s"}
                extra = 0
                yield tasks.pop(0), result
                if not line or result.get("fatal"):
                    break


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("mlir-fuser", "torch", "triton", "jax"):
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


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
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
    systems = [s for s in options.systems if s != "jax" or importlib.util.find_spec(s)]
    tasks = [
        (name, system)
        for name, group in groups.items()
        for system in systems
        if group != "training" or system in _TRAINED
    ]
    tasks.insert(sum(name == "host" for name, _ in tasks), ("copy", ""))
    rows: dict[str, Any] = {
        name: {"name": name, "group": group, "systems": {}}
        for name, group in groups.items()
    }
    results: dict[str, Any] = {"versions": _versions(), "systems": systems}
    results["cases"] = list(rows.values())
    if options.reuse:
        _reuse(options.reuse, rows, results)

    failed = False
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for (name, system), result in _run(tasks, options, caches):
            failed |= "error" in result
            outcome = "FAILED" if "error" in result else f"{result.get('us', 0):.1f} µs"
            if name == "copy":
                results["device"] = result.get("device")
                results["copy_bytes_per_s"] = result.get("bytes_per_s")
            else:
                print(name, system, outcome, file=sys.stderr, flush=True)
                rows[name]["systems"][system] = result
                report.summarize(rows[name], results.get("copy_bytes_per_s"))
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    print(report.render(results))
    return 1 if failed or tasks else 0
