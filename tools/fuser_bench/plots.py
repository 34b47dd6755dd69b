# Draws the benchmark's results as SVG.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fuser_bench.report import LABELS, MAIN_GROUPS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLORS = {
    "fuser": "#0072b2",
    "fuser-jax": "#000000",
    "fuser-static": "#56b4e9",
    "eager": "#999999",
    "inductor": "#e69f00",
    "jax": "#009e73",
}
_LOSS = "#d55e00"
_SWEEPS = {"sweep_softmax": "softmax", "sweep_rms_norm": "RMS norm"}
_STYLE = {
    # Text stays text, and equal results give equal files.
    "svg.fonttype": "none",
    "svg.hashsalt": "fuser",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e5e5",
}


def _width(row: dict[str, Any]) -> int:
    return int(row["name"].rpartition("x")[2])


def _bandwidth(results: dict[str, Any], rows: Sequence[dict[str, Any]]) -> Figure:
    sweeps = {
        title: sorted(members, key=_width)
        for label, title in _SWEEPS.items()
        if (members := [row for row in rows if row["name"].startswith(label)])
    }
    figure = Figure((4.5 * len(sweeps), 3.4), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for axes, (title, members) in zip(panels, sweeps.items()):
        for system, color in _COLORS.items():
            points = [
                (_width(row), row["bytes"] / us / 1e6)
                for row in members
                if (us := row["systems"].get(system, {}).get("us"))
            ]
            if points:
                style = {"lw": 2, "zorder": 3} if system == "fuser" else {"lw": 1}
                axes.plot(
                    *zip(*points), ".-", color=color, label=LABELS[system], **style
                )
        copy = results["copy_bytes_per_s"] / 1e12
        axes.axhline(copy, color="black", ls=":", lw=1, label="copy")
        axes.set(xscale="log", xlabel="row width", title=f"{title}, bfloat16")
        ticks = [4**power for power in range(4, 10)]
        axes.set_xticks(ticks, [f"{n // 1024}K" if n >= 1024 else n for n in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(axis="y")
    panels[0].set(ylabel="TB/s", ylim=(0, None))
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=len(_COLORS) + 1,
        frameon=False,
    )
    figure.suptitle(results["device"])
    return figure


def _ratios(results: dict[str, Any], rows: Sequence[dict[str, Any]]) -> Figure:
    figure = Figure((8, 1 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row["over_best_peer"] for row in rows]
    bars = axes.barh(
        [row["name"] for row in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[_COLORS["fuser"] if ratio >= 1 else _LOSS for ratio in ratios],
    )
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(1, color="black", lw=1)
    low, high = min(*ratios, 1) / 1.4, max(*ratios, 1) * 1.4
    axes.set(xscale="log", xlim=(low, high), ylim=(len(rows) - 0.4, -0.6))
    axes.set(xlabel="speed over the best of eager, Inductor and XLA")
    ticks = [2.0**power for power in range(-10, 11) if low <= 2.0**power <= high]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(axis="y", length=0, labelsize=8)
    axes.grid(axis="x")
    axes.set_title(results["device"])
    return figure


def draw(results: dict[str, Any], folder: Path) -> None:
    """Writes bandwidth.svg for the sweep and ratios.svg for the main cases, if run."""
    cases = results["cases"]
    sweep = [row for row in cases if row["group"] == "sweep" and "bytes" in row]
    main = [r for r in cases if r["group"] in MAIN_GROUPS and "over_best_peer" in r]
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        for name, plot, rows in (
            ("bandwidth", _bandwidth, sweep),
            ("ratios", _ratios, main),
        ):
            if rows:
                path = folder / f"{name}.svg"
                plot(results, rows).savefig(path, metadata={"Date": None})
