"""The Markdown tables of docs/results.md, from a row of scores for each variant, cohort and seed."""

import polars as pl
from scipy.stats import t

from wearfair.report.wording import points

DAILY = {
    "shanghai_cgm": "2h",
    "t1d_hypo": "2h",
    "colas_cgm": "7200",
    "lifesnaps_stress_score": "1d",
    "lifesnaps_mood": "1d",
    "nhanes_active_day": "1",
}
"""Each with its label delay."""
LABORATORY = ("motionsense", "e4_stress_hongn", "fuller_watches")
CONTROLS = ("personal-offset", "last-label", "commonest-label")
RIVALS = ("fine-tuning", "ditto", "fedrep", "ifca")
BHE = ("benefit", "harm_avoidance", "equity")


def tables(scores):
    daily, laboratory = (whole_seeds(scores, names) for names in (DAILY, LABORATORY))
    if "flare" not in daily:
        raise SystemExit("The cache has no whole seed of flare yet. Start with `run headline`.")

    def named(*groups):
        return [name for name, rows in daily.items() if rows["group"][0] in groups]

    unlabelled = ["flare, no labels", "flare, no history", "fedavg", "boosting", "position"]
    published = sorted(named("published"), key=lambda name: -daily[name]["benefit"].mean())
    return {
        "labels": by_cohort(daily, ["flare", *RIVALS, *CONTROLS, "fedavg"], DAILY),
        "unlabelled": by_cohort(daily, unlabelled, DAILY),
        "fairness": fairness(daily["flare"]),
        "stages": by_cohort(daily, ["fedavg", *named("stages"), "flare"], DAILY),
        "parts": gains(daily, named("parts", "penalty")),
        "published": standings(daily, ["flare, no labels", *published]),
        "laboratory": by_cohort(laboratory, unlabelled, LABORATORY),
    }


def whole_seeds(scores, names):
    """By variant. A seed counts for one only once it has every cohort of `names`."""
    scores = scores.filter(pl.col("cohort").is_in(list(names))).filter(
        pl.len().over("variant", "seed") == len(names)
    )
    return {name: rows for (name,), rows in scores.group_by("variant", maintain_order=True)}


def by_cohort(of, variants, names):
    rows = [
        [
            name,
            *(points(part["f1"].mean()) for part in [*cohorts(of[name], names), of[name]]),
            points(of[name]["worst_tenth"].mean()),
            seeds(of[name]),
        ]
        for name in variants
        if name in of
    ]
    return markdown(["F1", *map(short, names), "Mean", "Worst tenth", "Seeds"], rows)


def fairness(flare):
    rows = [
        [
            name,
            *(points(part[figure].mean(), signed=True) for figure in BHE),
            harmed(part),
            points(part["worst_tenth_change"].mean(), signed=True),
            *(f"{part[share].mean():.0%}" for share in ("better_off", "worse_off")),
        ]
        for name, part in zip([*map(short, DAILY), "All"], [*cohorts(flare, DAILY), flare], strict=True)
    ]
    return markdown(["Cohort", "ΔB", "ΔH", "ΔE", "Harmed", "Worst tenth", "Better off", "Worse off"], rows)


def standings(of, names):
    rows = [
        [
            name,
            of[name]["training"][0],
            difference(of[name], of["fedavg"], "f1"),
            *(points(of[name][figure].mean(), signed=True) for figure in (*BHE, "worst_tenth_change")),
            harmed(of[name]),
            f"{of[name]['seconds'].mean():.1f}",
            seeds(of[name]),
        ]
        for name in names
    ]
    return markdown(
        ["Strategy", "Training", "F1", "ΔB", "ΔH", "ΔE", "Worst tenth", "Harmed", "CPU s", "Seeds"],
        rows,
        text=2,
    )


def gains(of, names):
    """What Flare gains on each of these variants of it."""
    rows = [
        [
            name.removeprefix("no "),
            *(
                points(paired(of["flare"], part, "f1")["gap"].mean(), signed=True)
                for part in cohorts(of[name], DAILY)
            ),
            *(difference(of["flare"], of[name], figure) for figure in ("f1", "worst_tenth")),
            seeds(of[name]),
        ]
        for name in names
    ]
    return markdown(["Part", *map(short, DAILY), "Mean F1", "Worst tenth", "Seeds"], rows)


def paired(first, second, figure):
    """The `gap` on each cohort and seed that both have."""
    return first.join(second, ["cohort", "seed"]).with_columns(gap=pl.col(figure) - pl.col(f"{figure}_right"))


def difference(first, second, figure):
    """The mean gap, and half of its 95% interval over seeds, for these cohorts and these people."""
    gaps = paired(first, second, figure)
    mean, runs = points(gaps["gap"].mean(), signed=True), gaps["seed"].n_unique()
    if runs < 2:
        return mean
    variance = gaps.group_by("cohort").agg(pl.col("gap").var())["gap"]
    # Welch–Satterthwaite, since the cohorts vary by very different amounts.
    freedom = (runs - 1) * variance.sum() ** 2 / (variance**2).sum() if variance.sum() else 1
    return f"{mean} ± {points(t.ppf(0.975, freedom) * (variance.mean() / len(gaps)) ** 0.5)}"


def harmed(rows):
    """In how many of the runs, each a cohort and a seed, any subgroup was judged harmed."""
    return f"{(rows['harmed'] > 0).sum()}/{len(rows)}"


def cohorts(rows, names):
    return [rows.filter(cohort=name) for name in names]


def short(cohort):
    return cohort.removeprefix("lifesnaps_").split("_")[0]


def seeds(rows):
    return ", ".join(map(str, rows["seed"].unique().sort()))


def markdown(headings, rows, text=1):
    rule = ["---"] * text + ["--:"] * (len(headings) - text)
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, rule, *rows])
