"""Strategies side by side, as `comparison.html` and `comparison.svg`."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import matplotlib as mpl
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wearfair.events import BASELINE
from wearfair.fairness.result import Estimate, Verdict
from wearfair.fairness.verdicts import by_interval
from wearfair.files import write_atomically
from wearfair.report.charts import GREY, colour
from wearfair.report.page import Scale, render
from wearfair.report.wording import BASELINE_IS

LEAST_SPAN = 0.1
"""Of any axis of F1, so that a trifling difference looks like one."""
PANELS = {
    "f1": "F1",
    "benefit": "Benefit ΔB",
    "harm_avoidance": "Harm avoidance ΔH",
    "equity": "Equity ΔE",
    "worst_tenth": "Worst tenth's F1",
}
_STYLE = {"font.size": 8.5, "text.parse_math": False, "svg.hashsalt": "wearfair"}


@dataclass(frozen=True)
class Entry:
    """A row of a comparison's table."""

    row: Mapping[str, Any]

    def estimate(self, name: str) -> Estimate:
        return Estimate(value=self.row[name], low=self.row[f"{name}_low"], high=self.row[f"{name}_high"])

    @property
    def name(self) -> str:
        return str(self.row["strategy"])

    @property
    def verdict(self) -> Verdict | None:
        return None if self.name == BASELINE else by_interval(self.estimate("change"))


def entries(table: pl.DataFrame) -> list[Entry]:
    return [Entry(row) for row in table.iter_rows(named=True)]


def write_page(table: pl.DataFrame, path: Path, **about: Any) -> None:
    rows = entries(table)
    page = render(
        "comparison.html",
        rows=rows,
        scales={name: _scale(rows, name) for name in ("change", *PANELS)},
        baseline=BASELINE_IS,
        made=date.today(),
        **about,
    )
    write_atomically(path, page)


def write_plot(table: pl.DataFrame, by_seed: pl.DataFrame, title: str, path: Path) -> None:
    """A panel for each figure, and a row for each strategy."""
    panels = [*(name for name in PANELS if table[name].count()), "seconds"]
    shades = {training: colour(number) for number, training in enumerate(sorted(set(table["training"])))}
    place = {name: number for number, name in enumerate(table["strategy"])}
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((1.6 + 1.8 * len(panels), 1.4 + 0.24 * len(table)), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
            unit = 100 if name in PANELS else 1
            for rows, marker, alpha in [(by_seed, "|", 0.5), (table, "o", 1.0)]:
                heights = [place[each] for each in rows["strategy"]]
                colours = [shades[each] for each in rows["training"]]
                axes.scatter(
                    rows[name] * unit, heights, 22, colours, marker=marker, alpha=alpha, clip_on=False
                )
            if name in PANELS:
                low, high = (table[f"{name}_{end}"].to_numpy() * unit for end in ("low", "high"))
                axes.hlines(list(place.values()), low, high, GREY, linewidth=0.8, zorder=0.9)
                scale = _scale(entries(pl.concat([table, by_seed], how="diagonal_relaxed")), name)
                axes.set_xlim(scale.low * unit, scale.high * unit)
            else:
                axes.set_xlim(left=0)
            axes.axvline(table[name][place[BASELINE]] * unit, color=GREY, linewidth=0.8, dashes=(3, 3))
            axes.set(
                title=PANELS.get(name, "CPU seconds a fold"),
                yticks=list(place.values()),
                yticklabels=list(place),
                ylim=(len(place) - 0.5, -0.5),
            )
            axes.locator_params("x", nbins=4)
            axes.spines[["top", "right"]].set_visible(False)
        keys = [
            *(
                Line2D([], [], marker="o", linestyle="", color=shade, label=name)
                for name, shade in shades.items()
            ),
            Line2D([], [], marker="|", linestyle="", color=GREY, label="one seed"),
            Line2D([], [], color=GREY, linewidth=0.8, label="95% interval"),
            Line2D([], [], color=GREY, linewidth=0.8, dashes=(3, 3), label="FedAvg"),
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        figure.suptitle(title)
        picture = io.BytesIO()
        figure.savefig(picture, format=path.suffix[1:], metadata={"Date": None})
    write_atomically(path, picture.getvalue())


def _scale(rows: list[Entry], name: str) -> Scale:
    """Around every interval, and the baseline's own figure give or take half of `LEAST_SPAN`."""
    centre = next(row for row in rows if row.name == BASELINE).estimate(name).value or 0
    if name in ("f1", "worst_tenth"):
        centre = min(max(centre, LEAST_SPAN / 2), 1 - LEAST_SPAN / 2)
    return Scale.around(
        (row.estimate(name) for row in rows), centre - LEAST_SPAN / 2, centre + LEAST_SPAN / 2
    )
