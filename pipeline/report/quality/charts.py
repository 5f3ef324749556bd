"""Charts of shares over time, as SVG. They hold dates and percentages alone; the page has the legend."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise

from pipeline.report.templating import render

RULE_COLOURS = ("#1d5fa8", "#d9822b", "#7a4fa3", "#d1609b", "#aab4c2")
STATUS_COLOURS = {
    "on_time": "#2a7f62",
    "before_start": "#8fc1ad",
    "late": "#e0a526",
    "held": "#4a76ad",
    "missing": "#c8553d",
}
LETTERS_ACROSS = 52
_AXIS_ENDS = (0.01, 0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1)


def stacked_shares(days: Sequence[date], labels: Sequence[str], shares: Mapping[str, Sequence[float]]) -> str:
    """Draws a stacked bar for each day, and returns the image's address.

    `shares` are by colour, with one for each day.
    """
    ordinals = [day.toordinal() for day in days]
    step = min((later - earlier for earlier, later in pairwise(ordinals)), default=1)
    span = max(ordinals[-1] - ordinals[0], 5 * step) + step
    middle = (ordinals[0] + ordinals[-1]) / 2
    places = [0.5 + (ordinal - middle) / span for ordinal in ordinals]
    tallest = max(map(sum, zip(*shares.values(), strict=True)))
    chart = render(
        "stacked_shares.svg",
        places=places,
        width=max(0.8 * step / span, 1 / 150),
        shares=shares,
        top=next((end for end in _AXIS_ENDS if end >= tallest), 1),
        labels={places[at]: labels[at] for at in _spaced(places, (max(map(len, labels)) + 2) / LETTERS_ACROSS)},
    )
    return f"data:image/svg+xml;base64,{b64encode(chart.encode()).decode()}"


def _spaced(places: Sequence[float], least: float) -> list[int]:
    """Chooses the places whose labels have room, from the last backwards."""
    chosen = [len(places) - 1]
    for at in reversed(range(len(places))):
        if places[chosen[-1]] - places[at] >= least:
            chosen.append(at)
    return chosen[::-1]
