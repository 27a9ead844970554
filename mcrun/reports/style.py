"""What all figures share."""

from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, PINK, SKY, ORANGE = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
)
GREY = "#666666"
DPI = 130
LABEL_LENGTH = 48

RC: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


def canvas(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """A figure with a grid of axes, each about this many inches."""
    figure = Figure((columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(label: object) -> str:
    """A user's label, short, and safe from being read as a formula."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    text = text if len(text) <= LABEL_LENGTH else text[: LABEL_LENGTH - 1] + "…"
    return text.replace("$", r"\$")


def interval_rows(
    axes: Any, labels: list[str], table: Any, value: str, low: str, high: str
) -> None:
    """One labelled row for each estimate, with its interval where it has one."""
    rows, middle = range(len(labels)), table[value].to_numpy()
    if low in table:
        axes.hlines(rows, table[low].to_numpy(), table[high].to_numpy(), color=BLUE, linewidth=2)
    axes.plot(middle, rows, "o", color=BLUE, markersize=4.5, label="estimate")
    axes.set_yticks(rows, [literal(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.3)
