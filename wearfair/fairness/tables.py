"""An audit as tidy tables: one row for each estimate, on the 0 to 1 scale, with its 95% interval."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from pydantic import BaseModel

from wearfair.fairness.result import Audit, Estimate, Subgroup

_SUBGROUP = {"kind": pl.String, "attribute": pl.String, "level": pl.String, "participants": pl.Int64}
_ESTIMATE = {"figure": pl.String, **dict.fromkeys(["value", "low", "high"], pl.Float64), "caveat": pl.String}

Row = tuple[Any, ...]


def tables(audit: Audit) -> dict[str, pl.DataFrame]:
    return {
        "subgroups": _frame(_subgroups(audit), {**_SUBGROUP, "rows": pl.Int64, "verdict": pl.String}),
        "classes": _frame(_classes(audit), {**_SUBGROUP, "class": pl.String, "rows": pl.Int64}),
        "summaries": _frame(_summaries(audit), dict.fromkeys(["attribute", "model", "against"], pl.String)),
    }


def _frame(rows: Iterable[Row], keys: dict[str, Any]) -> pl.DataFrame:
    """Without the figures that nothing has, such as changes where there is no baseline."""
    frame = pl.DataFrame(list(rows), schema=keys | _ESTIMATE, orient="row")
    measured = pl.col("value").is_not_null() | (pl.col("caveat") == "too noisy to tell")
    return frame.filter(measured.any().over("figure"))


def _estimates(scores: BaseModel | None, suffix: str = "") -> dict[str, Estimate]:
    return {name + suffix: each for name, each in scores or () if isinstance(each, Estimate)}


def _rows(keys: Row, estimates: dict[str, Estimate], too_small: Iterable[str] = ()) -> Iterator[Row]:
    for name, each in estimates.items():
        caveat = "too noisy to tell" if each.too_noisy else "too small to tell" if name in too_small else None
        yield *keys, name, each.value, each.low, each.high, caveat


def _named(subgroup: Subgroup) -> Row:
    return tuple(getattr(subgroup, name) for name in _SUBGROUP)


def _subgroups(audit: Audit) -> Iterator[Row]:
    for subgroup in audit.listed:
        found = _estimates(subgroup) | _estimates(subgroup.by_person, "_by_person")
        if subgroup.only_class:
            found |= {f"{name}_in_recall": found.pop(name) for name in ("change", "pretrained_change")}
        thin = found if subgroup.too_small else ["recall"] * subgroup.recall_too_small
        yield from _rows((*_named(subgroup), subgroup.rows, subgroup.verdict), found, thin)


def _classes(audit: Audit) -> Iterator[Row]:
    for subgroup in audit.listed:
        for name, scores in subgroup.classes.items():
            thin = ["recall"] * scores.too_small
            yield from _rows((*_named(subgroup), name, scores.positives), _estimates(scores), thin)


def _summaries(audit: Audit) -> Iterator[Row]:
    def measured(keys: Row, estimates: dict[str, Estimate]) -> Iterator[Row]:
        return _rows(keys, {name: each for name, each in estimates.items() if each != Estimate()})

    tenth = audit.worst_tenth
    own = {
        name: getattr(audit, name)
        for name in ("f1", "auroc", "average_precision", "sensitivity_at_specificity")
    }
    own |= _estimates(audit.by_person, "_by_person") | {"worst_tenth_f1": tenth.f1}
    yield from measured((None, "model", None), own)
    yield from measured(
        (None, "baseline", None), {"f1": audit.baseline_f1, "worst_tenth_f1": tenth.baseline_f1}
    )
    yield from measured((None, "pretrained", None), {"f1": audit.pretrained_f1})
    changes = {"change": audit.everyone.change, "worst_tenth_change": tenth.change}
    yield from measured(
        (None, "model", "baseline"), changes | {"better_off": audit.better_off, "worse_off": audit.worse_off}
    )
    yield from measured((None, "model", "pretrained"), {"change": audit.everyone.pretrained_change})
    for control, score in audit.controls.items():
        yield from measured((None, control, None), {"f1": score.f1})
        yield from measured((None, "model", control), {"change": score.change})
    for attribute, summary in [(None, audit), *audit.attributes.items()]:
        yield from measured((attribute, "model", "baseline"), _estimates(summary.bhe))
        yield from measured((attribute, "model", "pretrained"), _estimates(summary.bhe_pretrained))
        yield from measured((attribute, "model", None), _estimates(summary.disparities))
        yield from measured((attribute, "baseline", None), _estimates(summary.baseline_disparities))
