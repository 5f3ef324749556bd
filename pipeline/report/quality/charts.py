"""Charts of shares over time, drawn on the server. They hold dates and percentages alone; the page has the legend."""

import io
import threading
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from math import ceil
from typing import Any

RULE_COLOURS = ("#1d5fa8", "#d9822b", "#7a4fa3", "#2a9d8f", "#aab4c2")
STATUS_COLOURS = {"on_time": "#2a7f62", "late": "#e0a526", "missing": "#c8553d"}
MOST_TICKS = 6
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "healthpipe", "font.size": 10.5}
_drawing = threading.Lock()
"""Matplotlib's settings are global, and the console draws in threads."""


def stacked_shares(days: Sequence[date], labels: Sequence[str], shares: Mapping[str, Sequence[float]]) -> str:
    """`shares` are by colour, with one for each day. Returns an image's address."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    places = [day.toordinal() for day in days]
    step = min((later - earlier for earlier, later in pairwise(places)), default=1)
    span = max(places[-1] - places[0], 5 * step)
    with _drawing, rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 2.3))
        axes, below = figure.add_axes((0.105, 0.13, 0.875, 0.83)), [0.0] * len(days)
        for colour, own in shares.items():
            axes.bar(places, own, max(0.8 * step, span / 150), bottom=below, color=colour, zorder=2)
            below = [one + other for one, other in zip(below, own, strict=True)]
        ticks = _spaced(places, span / (MOST_TICKS - 1) * max(map(len, labels)) / 9)
        axes.set_xticks([places[at] for at in ticks], [labels[at] for at in ticks])
        axes.set_xlim(places[-1] - span - max(0.6 * step, span / 12), places[-1] + max(0.6 * step, span / 10))
        axes.set_ylim(0, min(max(ceil(max(below) * 110) / 100, 0.01), 1))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 2):g}%")
        axes.grid(axis="y", color="#dde2e9")
        axes.tick_params(colors="#586273", length=3)
        axes.spines[["top", "right", "left"]].set_visible(False)
        figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(drawn.getvalue()).decode()}"


def _spaced(places: Sequence[int], least: float) -> list[int]:
    """From the last backwards, those whose labels have room."""
    chosen = [len(places) - 1]
    for at in reversed(range(len(places))):
        if places[chosen[-1]] - places[at] >= least:
            chosen.append(at)
    return chosen[::-1]
