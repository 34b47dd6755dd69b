# The command line of fuser-fuzz.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from fuser_fuzz import script, shrink, trial
from fuser_fuzz.campaign import Campaign, Subject
from fuser_fuzz.workers import Worker, run_all

_DESCRIPTION = """Runs random fusions, under automatic and random schedules, and compares
them with a float64 reference. With --torch, compiles random PyTorch programs, and compares
them with eager PyTorch. Each failure is shrunk, and written as a script. With --speed, looks
for PyTorch programs that Fuser runs slowly."""
_ELEMENTS = {"sim": 200_000, "cuda": 4_000_000}
# The pointwise scheduler changes course near 2,200,000 elements on an H100.
_MANY_ROWS_ELEMENTS = 4_000_000
_MEGABYTES = {"sim": 2, "cuda": 256}
# A first `torch.compile` takes seconds to import these, so the workers inherit them.
_PRELOADED = (
    "torch._dynamo.backends.common",
    "torch._dynamo.backends.debugging",
    "torch._functorch.partitioners",
    "fuser._private.torch_backend",
)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    def natural(text: str) -> int:
        if int(text) < 0:
            raise ValueError
        return int(text)

    def positive(text: str) -> int:
        return natural(str(int(text) - 1)) + 1

    parser = argparse.ArgumentParser(prog="fuser-fuzz", description=_DESCRIPTION)
    add = parser.add_argument
    choose = parser.add_mutually_exclusive_group().add_argument
    choose(
        "--many-rows", action="store_true", help="give each fusion 512 to 65,536 rows"
    )
    choose("--torch", action="store_true", help="draw PyTorch programs")
    choose("--opinfo", action="store_true", help="take the samples of PyTorch's OpInfo")
    choose("--speed", action="store_true", help="time programs, or count their work")
    add("--seed", type=natural, default=0, help="the first seed; default 0")
    add("--count", type=natural, default=1000, help="seeds to try; default 1000")
    add("--device", choices=_ELEMENTS, default="sim")
    add("--jobs", type=positive, default=1, help="processes; default 1")
    add(
        "--elements",
        type=positive,
        help="the most in a first input, which with a seed fixes a case; default "
        + ", ".join(f"{count} for {device}" for device, count in _ELEMENTS.items())
        + f", {_MANY_ROWS_ELEMENTS} with --many-rows",
    )
    add("--megabytes", type=positive, help="the most that a program of --speed moves")
    add(
        "--peers",
        nargs="+",
        choices=("eager", "inductor"),
        default=("eager", "inductor"),
        help="what --speed times beside Fuser; default both",
    )
    add("--budget", type=float, default=math.inf, help="stop after so many seconds")
    add("--timeout", type=float, default=120, help="seconds after which a case hangs")
    add("--shrink", type=float, default=60, help="seconds for shrinking one failure")
    add("--out", type=Path, default=Path("fuzz-failures"), help="where scripts go")
    options = parser.parse_args(argv)
    if (options.torch or options.opinfo or options.speed) and options.elements:
        parser.error("--elements applies only to fusions")
    default = _MANY_ROWS_ELEMENTS if options.many_rows else _ELEMENTS[options.device]
    options.elements = options.elements or default
    if options.device == "cuda" and not torch.cuda.device_count():
        parser.error("there is no GPU; use --device sim")
    return options


def _fusions(device: str, elements: int, many_rows: bool) -> Subject:
    return Subject(
        lambda task, announce: trial.attempt(
            task, device, elements, announce, many_rows
        ),
        shrink.candidates,
        lambda case, failure, path: script.write(case, device, failure, path),
        trial.summary,
    )


def _prepare_dynamo(device: str) -> None:
    # A child cannot use a GPU once its parent has asked the driver if there is one.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if device == "sim":
        # Dynamo would make a context on the GPU in each worker.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for module in _PRELOADED:
        importlib.import_module(module)


def _programs(device: str) -> Subject:
    _prepare_dynamo(device)
    from fuser_fuzz.programs import script, shrink, trial

    return Subject(
        lambda task, announce: trial.attempt(task, device, announce),
        shrink.candidates,
        lambda program, failure, path: script.write(program, device, failure, path),
        trial.summary,
        trial.Control,
    )


def _opinfo(device: str) -> Subject:
    _prepare_dynamo(device)
    from fuser_fuzz.programs import opinfo

    return Subject(
        lambda seed, announce: opinfo.attempt(seed, device, announce),
        lambda seed: (),
        lambda seed, failure, path: opinfo.write(seed, device, failure, path),
        opinfo.summary,
    )


def _survey_speed(options: argparse.Namespace, deadline: float) -> int:
    _prepare_dynamo(options.device)
    from fuser_fuzz.speed import trial
    from fuser_fuzz.speed.survey import Survey

    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        timed = functools.partial(
            trial.time, peers=options.peers, timeout=options.timeout
        )
        survey = Survey(
            trial.count if options.device == "sim" else timed,
            (options.megabytes or _MEGABYTES[options.device]) << 20,
        )
        workers = [Worker(survey.attempt, options.timeout) for _ in range(options.jobs)]
        for worker in workers:
            stack.callback(worker.stop)
        seeds = range(options.seed, options.seed + options.count)
        run_all(workers, map(survey.job, seeds), deadline)
    survey.write(options.out / "speed.json")
    print(survey.summary(), flush=True)
    return 1 if survey.failures or survey.cliffs else 0


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    # Every case is new, so a disk cache would only fill.
    os.environ["FUSER_CACHE_SIZE"] = "0"
    torch.set_num_threads(1)
    deadline = time.monotonic() + options.budget
    if options.speed:
        return _survey_speed(options, deadline)
    if options.torch:
        subject = _programs(options.device)
    elif options.opinfo:
        subject = _opinfo(options.device)
    else:
        subject = _fusions(options.device, options.elements, options.many_rows)
    campaign = Campaign(subject, options.out, options.shrink)
    workers = [Worker(subject.attempt, options.timeout) for _ in range(options.jobs)]
    seeds = range(options.seed, options.seed + options.count)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        stack.callback(lambda: print(subject.summary(campaign.tally), flush=True))
        for worker in workers:
            stack.callback(worker.stop)
        run_all(workers, map(campaign.job, seeds), deadline)
    return 1 if campaign.tally["failures"] else 0
