"""Strategies side by side: the same folds and seeds, each against the same FedAvg baseline."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl

from wearfair.data.check import Finding
from wearfair.data.ids import without_ids
from wearfair.data.samples import Columns
from wearfair.data.tables import Source
from wearfair.data.writing import write_table
from wearfair.errors import UserError
from wearfair.fairness.audit import audit
from wearfair.files import write_atomically
from wearfair.glance import Glance, Glanced
from wearfair.model.encoders import Maker, register_encoder
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort, load_cohort
from wearfair.simulation.compare_glance import comparison_glance
from wearfair.simulation.compare_trials import Trials, Variant
from wearfair.simulation.folder import digest
from wearfair.simulation.pooling import check_needs, unmet_need
from wearfair.simulation.related import COMPARISON, ROWS, link_comparison
from wearfair.simulation.seeds import checked_seeds
from wearfair.strategies import OUR_INPUTS, STRATEGIES, name_of, strategy_named
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.fedavg import FedAvg

Named = str | type[SumStrategy]

USUAL = (
    "flare",
    "flare-paper",
    "boosting",
    "fine-tuning",
    "ditto",
    "fedrep",
    "ifca",
    "personal-offset",
    "last-label",
    "commonest-label",
)
TABLE, PLOT, SETTINGS, TRIALS = "comparison.csv", "comparison.svg", "comparison.toml", "trials"
TRAINING = {"sums": "federated", "rows": "pooled", "attributes": "pooled, with attributes"}
FIGURES = (
    "f1",
    "benefit",
    "harm_avoidance",
    "equity",
    "worst_tenth",
    "worst_tenth_change",
    "better_off",
    "worse_off",
)
BOUNDS = tuple(f"{name}_{end}" for name in ("change", *FIGURES) for end in ("low", "high"))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Glanced):
    table: pl.DataFrame
    """A row for each strategy, best F1 first: means over the seeds, on the 0 to 1 scale."""
    by_seed: pl.DataFrame
    description: str
    notes: list[str]
    findings: Sequence[Finding] = ()
    """What `wearfair check` says of the rows."""
    settings: Settings = field(default_factory=Settings)
    """With every hyperparameter of every strategy in the table."""

    def _glance(self) -> Glance:
        return comparison_glance(self)


def compare(
    data: Source | None = None,
    *,
    attributes: Source | None = None,
    strategies: Named | Sequence[Named] | None = None,
    encoder: str | Maker | None = None,
    seeds: int = 3,
    folds: int | None = None,
    num_clients: int | None = None,
    config: Settings | Mapping[str, Any] | str | Path | None = None,
    label_delay: str | float | timedelta | None = None,
    columns: Columns | None = None,
    out: str | Path | None = None,
    progress: Callable[[int], object] = lambda left: None,
) -> Comparison:
    """Score strategies on held-out participants. The arguments are `wearfair compare`'s options.

    Args:
        strategies: Names or classes, or "all". FedAvg is always among them, as the baseline. The default is
            Flare, its paper's form and boosting, and with a label delay the methods that use known labels.
        seeds: How many, counting up from the seed of the settings. Each has its own folds.
        out: The folder for the table, page, plot and finished folds. A later call resumes from it, and
            its table keeps the strategies that are there for the same data, settings and seeds.
        progress: Called with the number of trials, each one strategy on one fold, that are still to do.
    """
    settings = Settings.of(config).but(
        folds=folds,
        network={"encoder": register_encoder(encoder)},
        label_delay=label_delay,
        strategy=FedAvg.name,
    )
    checked_seeds(seeds)
    if settings.privacy.epsilon:
        raise UserError(
            "A privacy budget covers one run, not a comparison. Remove epsilon from the settings."
        )
    if settings.specificity or settings.sensitivity:
        raise UserError("A comparison sets no thresholds. Remove the specificity or sensitivity.")
    if out is not None:
        _check_folder(Path(out))
    cohort = load_cohort(
        data,
        attributes,
        participants=num_clients,
        seed=settings.seed,
        columns=columns,
        label_delay=settings.label_delay,
    )
    variants, chosen = _variants(strategies, cohort, settings), range(settings.seed, settings.seed + seeds)
    with tempfile.TemporaryDirectory() as scratch:
        trials = Trials(cohort, Path(out or scratch) / TRIALS)
        for left in trials.run(variants, chosen):
            progress(left)
        result = _comparison(trials, [*variants, *_earlier(trials, variants, chosen)], chosen)
    if out is not None:
        _write(result, cohort, Path(out))
    return result


def _earlier(trials: Trials, asked: Sequence[Variant], seeds: Sequence[int]) -> list[Variant]:
    """The other strategies whose trials the folder holds in full."""
    names = {variant.name for variant in asked}
    return [
        variant
        for variant in _variants(f"all,all{OUR_INPUTS}", trials.cohort, asked[0].settings)
        if variant.name not in names and all(trials.complete(variant, seed) for seed in seeds)
    ]


def _write(result: Comparison, cohort: Cohort, out: Path) -> None:
    from wearfair.report.comparison import write_page, write_plot  # matplotlib takes half a second to import

    write_table(result.table.with_columns(pl.col(pl.Float64).round(5)), out / TABLE)
    write_atomically(out / SETTINGS, result.settings.toml())
    write_plot(result.table, result.by_seed, result.description, out / PLOT)
    write_atomically(out / ROWS, rows := digest(cohort.samples))
    write_page(
        result.table,
        out / COMPARISON,
        data=result.description,
        synthetic=cohort.manifest.synthetic,
        findings=result.findings,
        notes=[*map(without_ids, result.notes), *(each for each in result.findings if each.topic != "leak")],
    )
    link_comparison(out, rows)


def score(
    cohort: Cohort, predictions: pl.DataFrame, baseline: pl.DataFrame, settings: Settings
) -> dict[str, Any]:
    """`FIGURES`, the change in F1, `BOUNDS`, and the number of verdicts of harm, from one seed's audit."""
    known = cohort.attributes
    result = audit(
        predictions.with_columns(baseline_prediction=baseline["prediction"]),
        attributes=None if known is None else known.join(predictions, "participant", "semi"),
        edges=settings.edges,
    )
    bhe, tenth = result.bhe, result.worst_tenth
    estimates = (
        result.f1,
        bhe.benefit,
        bhe.harm_avoidance,
        bhe.equity,
        tenth.f1,
        tenth.change,
        result.better_off,
        result.worse_off,
    )
    named = dict(zip(FIGURES, estimates, strict=True), change=result.everyone.change)
    return {
        **{name: estimate.value for name, estimate in named.items()},
        **{f"{name}_low": estimate.low for name, estimate in named.items()},
        **{f"{name}_high": estimate.high for name, estimate in named.items()},
        "harmed": len(result.harmed),
    }


def _check_folder(folder: Path) -> None:
    if folder.is_file() or (folder.exists() and any(folder.iterdir()) and not (folder / TRIALS).is_dir()):
        raise UserError(f"{folder} is in use, and not by an earlier comparison. Name a new or empty folder.")


def _variants(
    strategies: Named | Sequence[Named] | None, cohort: Cohort, settings: Settings
) -> list[Variant]:
    """The baseline first. The default and "all" leave out those whose needs the cohort doesn't meet."""
    if strategies is None:
        strategies = [name for name in USUAL if not unmet_need(STRATEGIES[name], cohort)]
    if isinstance(strategies, str) or not isinstance(strategies, Iterable):
        strategies = [strategies]
    names = [FedAvg.name]
    for given in strategies:
        for word in given.replace(",", " ").split() if isinstance(given, str) else [name_of(given)]:
            name = word if word.removesuffix(OUR_INPUTS) in STRATEGIES else word.lower()
            names += _all(name.removeprefix("all"), cohort) if name.split("+")[0] == "all" else [name]
    variants = [
        Variant(name, strategy_named(name, simulated=True), settings) for name in dict.fromkeys(names)
    ]
    for variant in variants:
        check_needs(variant.strategy, cohort, settings)
    return variants


def _all(suffix: str, cohort: Cohort) -> Iterator[str]:
    """Someone else's strategy that can't be loaded is an error only where it is named."""
    for name in STRATEGIES:
        with suppress(UserError):
            if not unmet_need(kind := strategy_named(name, simulated=True), cohort):
                yield name + suffix if kind.published else name


def _comparison(trials: Trials, variants: Sequence[Variant], seeds: Sequence[int]) -> Comparison:
    cohort, rows = trials.cohort, []
    told: dict[str, set[str]] = {}
    for seed in seeds:
        baseline = trials.predictions(variants[0], seed)
        for variant in variants:
            folds = trials.read(variant, seed)
            for note in (note for fold in folds for note in fold.notes):
                told.setdefault(note, set()).add(variant.name)
            rows.append(
                {
                    "strategy": variant.name,
                    "training": TRAINING[variant.strategy.needs],
                    "seed": seed,
                    **score(cohort, trials.predictions(variant, seed), baseline, variant.settings),
                    # The median leaves out what a process spends once, on imports and compiling.
                    "seconds": median(fold.seconds for fold in folds),
                }
            )
    by_seed = pl.DataFrame(rows, schema_overrides=dict.fromkeys((*FIGURES, "change", *BOUNDS), pl.Float64))
    table = by_seed.group_by("strategy", "training", maintain_order=True).agg(
        pl.len().alias("seeds"),
        pl.col("f1").mean(),
        pl.col("f1").std().alias("f1_deviation"),
        pl.col(FIGURES[1:]).mean(),
        pl.col("harmed").max(),
        pl.col("seconds").median(),
        # Seeds share their people, so more of them must not narrow an interval.
        pl.col("change", *BOUNDS).mean(),
    )
    notes = list(cohort.notes)
    for note, names in told.items():
        notes.append(note if variants[0].name in names else f"{', '.join(sorted(names))}: {note}")
    if cohort.attributes is None:
        notes.append("There are no attributes, and so no subgroups for ΔB, ΔH and ΔE.")
    if cohort.manifest.synthetic:
        notes.append(
            "The cohort is synthetic: these figures show that the methods run, not how good they are."
        )
    ranked = table.sort("f1", descending=True, nulls_last=True, maintain_order=True)
    settings = variants[0].settings
    for variant in variants:
        settings = variant.strategy.spelled_out(settings)
    return Comparison(ranked, by_seed, str(cohort), notes, cohort.findings(), settings)
