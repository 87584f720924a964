"""The subgroups of an audit that holds all the data: attributes, contexts, clusters, and their crossings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress

import numpy as np
import polars as pl

from wearfair.data.values import NumberReader, listed, name_key, natural_key
from wearfair.errors import UserError
from wearfair.fairness.attributes import UNKNOWN, Attribute, spell
from wearfair.fairness.cells import Cut
from wearfair.fairness.layout import Grouping, Kind
from wearfair.fairness.predictions import Predictions
from wearfair.fairness.scores import Ints
from wearfair.fairness.suppression import Table, withheld
from wearfair.roles import MIN_PARTICIPANTS

FIRST_ROWS = 10
MAX_GROUPINGS = 50
MAX_LEVELS = 500
MAX_CROSSED_LEVELS = 100
MAX_UNCUT_VALUES = 5
MAX_NAMED_IN_POOL = 3

Edges = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Division:
    grouping: Grouping
    levels: Ints
    """[row] if the grouping is `by_row`, else [participant]."""
    ordered: bool = False
    """Whether the levels are ranges of a number."""
    ends: Ints | None = None
    """Of a crossing: see `Table`."""


def divide(
    predictions: Predictions,
    attributes: pl.DataFrame | None,
    context: Sequence[str],
    edges: Edges,
    crossed: bool,
    exact_levels: bool,
    notes: list[str],
) -> list[Division]:
    """`attributes` has a row for each of the predictions' participants, in their order."""
    columns: list[tuple[pl.Series, Kind]] = []
    if attributes is not None:
        columns += [(column, "attribute") for column in attributes.drop("participant")]
    clusters = predictions.holds("cluster") and (attributes is None or "cluster" in context)
    columns += [
        (_typed(predictions, name), "context") for name in context if not (clusters and name == "cluster")
    ]
    cuts = checked_edges(edges, [column for column, _ in columns])
    divisions = [_division(column, kind, cuts.get(column.name)) for column, kind in columns]
    for column, _ in columns:
        if points := declare(column, cuts.get(column.name)).edges:
            where = "" if column.name in cuts else ", its median. --edges sets another cut"
            notes.append(f"Cut {column.name!r} at {', '.join(map(spell, points))}{where}.")
    if clusters:
        divisions.append(_division(_clusters(predictions), "cluster", None))
    divisions = [_pooled(division, predictions.participant, exact_levels) for division in divisions]
    if joined := [f"{g.name}: {g.absorbed[0]}" for g in (d.grouping for d in divisions) if g.absorbed]:
        notes.append(
            "Counted with a larger level, so that a few people's figures can't be found "
            f"by subtraction: {listed(joined)}. An audit with --exact-levels keeps levels apart."
        )
    if crossed:
        crossings = list(_crossings(divisions, predictions.participant, notes))
        if crossings and not exact_levels:
            crossings = _suppressed(divisions, crossings, predictions.participant, notes)
        divisions += crossings
    if predictions.holds("history_rows"):
        early = (predictions.table.frame["history_rows"] < FIRST_ROWS).fill_null(False).to_numpy()
        grouping = Grouping(
            "history", (f"each participant's first {FIRST_ROWS} rows",), "history", by_row=True
        )
        divisions.append(Division(grouping, np.where(early, 0, -1)))
    if predictions.holds("known_labels"):
        cut, known = Cut.by_known_labels(), predictions.table.filled("known_labels").to_numpy()
        divisions.append(_occurring(cut.grouping, cut.attribute.codes(known)))
    return divisions


def checked_edges(edges: Edges, columns: list[pl.Series]) -> dict[str, tuple[float, ...]]:
    names = [column.name for column in columns]
    if len(columns) > MAX_GROUPINGS:
        raise UserError(
            f"An audit takes up to {MAX_GROUPINGS} attributes, not {len(columns)}. Leave some out."
        )
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise UserError(f"{listed(twice)} is both an attribute and a context. Keep one, or rename one.")
    numeric = {name_key(column.name): column.name for column in columns if _holds_numbers(column)}
    for name, cuts in edges.items():
        if name_key(name) not in numeric:
            held = f"Those that are: {listed(numeric.values())}." if numeric else "None is."
            raise UserError(
                f"Edges are given for {name!r}, which is not a numeric attribute or context. {held}"
            )
        if not len(cuts) or not np.isfinite(cuts).all():
            raise UserError(f"The edges of {name!r} must be one or more numbers, such as 30 and 50.")
    return {numeric[name_key(name)]: tuple(sorted(set(cuts))) for name, cuts in edges.items()}


def _holds_numbers(column: pl.Series) -> bool:
    """Codes are read as categories, but may be cut if edges are given."""
    return column.dtype.is_numeric() or 0 < column.count() == column.cast(pl.Float64, strict=False).count()


def _typed(predictions: Predictions, name: str) -> pl.Series:
    text = predictions.table.unified(name).frame[name]
    values = text.drop_nulls().unique()
    numbers = NumberReader().read([values], strict=False)[0]
    if numbers.has_nulls() or values.str.contains(r"(?i)^(true|false|0\d+)$").any():
        return text
    return text.replace_strict(values, numbers, default=None, return_dtype=pl.Float64)


def _clusters(predictions: Predictions) -> pl.Series:
    """Each fold finds its own clusters, so their numbers mean nothing in another."""
    frame = predictions.table.frame
    if predictions.holds("fold") and frame["fold"].n_unique() > 1:
        return ("fold " + frame["fold"].fill_null("unknown") + ", no. " + frame["cluster"]).rename("cluster")
    return frame["cluster"]


def declare(column: pl.Series, edges: tuple[float, ...] | None = None) -> Attribute:
    """The levels of a column. A number with more than five values is cut, by default at its median."""
    values = column.drop_nulls().unique().sort()
    numeric = column.dtype.is_numeric()
    if (edges and _holds_numbers(column)) or (numeric and len(values) > MAX_UNCUT_VALUES):
        return Attribute(column.name, edges=edges or (float(np.nanmedian(column.to_numpy())),))
    if len(values) > MAX_LEVELS:
        raise UserError(
            f"{column.name!r} has {len(values):,} different values, past the limit of {MAX_LEVELS} "
            "subgroups for one attribute. Group its values, or leave the column out."
        )
    names = [spell(value) for value in values]
    return Attribute(column.name, tuple(names if numeric else sorted(names, key=natural_key)))


def _division(column: pl.Series, kind: Kind, edges: tuple[float, ...] | None) -> Division:
    attribute = declare(column, edges)
    if attribute.edges:
        levels = attribute.codes(column.to_numpy())
    else:
        values = column.drop_nulls().unique()
        found, [unknown] = attribute.codes(values.to_list()), attribute.codes([None]).tolist()
        levels = column.replace_strict(values, found, default=unknown, return_dtype=pl.Int64).to_numpy()
    grouping = Grouping(column.name, attribute.declared, kind, by_row=kind != "attribute")
    return replace(_occurring(grouping, levels), ordered=bool(attribute.edges))


def _occurring(grouping: Grouping, levels: Ints) -> Division:
    occurs = np.bincount(levels, minlength=len(grouping.levels)) > 0
    names = tuple(grouping.levels[level] for level in np.flatnonzero(occurs))
    return Division(replace(grouping, levels=names), (np.cumsum(occurs) - 1)[levels])


def _pooled(division: Division, participant: Ints, exact: bool) -> Division:
    """With the levels of under five people made one, which comes last. If all are that small, none is.

    A pool that is still that small could be worked out as everyone less the other levels. So unless those
    must be `exact`, its rows are counted with the smallest, or for a number with the smaller neighbour.
    """
    grouping, levels = division.grouping, division.levels
    count = len(grouping.levels)
    keys = (
        np.unique(participant * count + levels)
        if grouping.by_row
        else np.arange(len(levels)) * count + levels
    )
    sizes = np.bincount(keys % count, minlength=count)
    small = sizes < MIN_PARTICIPANTS
    if not small.any() or small.all():
        return division
    rare = [grouping.levels[level] for level in np.flatnonzero(small)]
    name = " or ".join(rare) if len(rare) <= MAX_NAMED_IN_POOL else f"{len(rare)} small levels, pooled"
    people = len(np.unique(keys[small[keys % count]] // count))
    if exact or people >= MIN_PARTICIPANTS:
        pool = replace(grouping, levels=(*grouping.levels, name))
        return _occurring(pool, np.where(small[levels], count, levels))
    hosts, first = np.flatnonzero(~small), int(small.argmax())
    if division.ordered and grouping.levels[first] != UNKNOWN:
        hosts = hosts[max((at := int(np.searchsorted(hosts, first))) - 1, 0) : at + 1]
    host = hosts[sizes[hosts].argmin()]
    names = tuple(f"{level} or {name}" if at == host else level for at, level in enumerate(grouping.levels))
    joined = replace(grouping, levels=names, absorbed=(name, people))
    return _occurring(joined, np.where(small[levels], host, levels))


def _crossings(divisions: list[Division], participant: Ints, notes: list[str]) -> Iterator[Division]:
    skipped = []
    for pair in combinations([division for division in divisions if len(division.grouping.levels) > 1], 2):
        first, second = (division.grouping for division in pair)
        by_row = first.by_row or second.by_row
        major, minor = (d.levels[participant] if by_row and not d.grouping.by_row else d.levels for d in pair)
        names = tuple(
            f"{first.name}: {one} and {second.name}: {other}"
            for one in first.levels
            for other in second.levels
        )
        clustered = "cluster" in (first.kind, second.kind)
        grouping = Grouping(f"{first.name} × {second.name}", names, "crossed", by_row, clustered)
        crossing = _occurring(grouping, cells := major * len(second.levels) + minor)
        if len(crossing.grouping.levels) <= MAX_CROSSED_LEVELS:
            one, other = np.divmod(np.flatnonzero(np.bincount(cells)), len(second.levels))
            yield replace(crossing, ends=np.stack([one, len(first.levels) + other]))
        else:
            skipped.append(grouping.name)
    if skipped:
        notes.append(f"Not crossed, as each gives over {MAX_CROSSED_LEVELS} subgroups: {listed(skipped)}.")


def _suppressed(
    plain: list[Division], crossings: list[Division], participant: Ints, notes: list[str]
) -> list[Division]:
    """Without the cells from which a small one could be worked out."""
    by_row = any(division.grouping.by_row for division in plain)
    who = participant if by_row else np.unique(participant)

    def units(division: Division) -> Ints:
        return division.levels if division.grouping.by_row else division.levels[who]

    tables = (Table(units(each), each.ends) for each in crossings if each.ends is not None)
    kept, names = [], list[str]()
    for crossing, out in zip(crossings, withheld([*map(units, plain)], tables, who), strict=True):
        names += compress(crossing.grouping.levels, out)
        grouping = replace(crossing.grouping, levels=tuple(compress(crossing.grouping.levels, ~out)))
        if grouping.levels:
            kept.append(Division(grouping, np.where(out, -1, np.cumsum(~out) - 1)[crossing.levels]))
    if names:
        notes.append(
            "Crossed subgroups left out and not judged, so that a smaller one's figures can't be found by "
            f"subtraction: {listed(names, 3)}. An audit with --exact-levels has them all."
        )
    return kept
