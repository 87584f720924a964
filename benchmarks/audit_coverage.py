"""How often the audit's 95% intervals hold the truth, and Fairlearn's on the same simulated studies.

    python benchmarks/audit_coverage.py [--studies 2000] [--fairlearn 500]

A study has two subgroups of 8 to 40 people. People differ strongly in how many rows they have, how common
each class is for them, and how well each model reads them. The truth is the figure of 40,000 such people.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit

from wearfair.fairness.counts import Rows, count
from wearfair.fairness.layout import Grouping, Layout
from wearfair.fairness.local import audit_rows

SKILL = np.array([[1.6, 0.9], [1.2, 0.8]])
"""[model, subgroup]: the median person's log odds of a right answer."""
EQUAL = SKILL[[0, 0]]


def layout(classes, subgroups=2):
    grouping = Grouping("group", tuple("ABCDEFGHIJKL"[:subgroups]))
    return Layout(tuple(map(str, range(classes))), (grouping,), probabilities=True, conformal=True)


def study(random, sizes, classes, skill=SKILL):
    group = np.repeat(np.arange(len(sizes)), sizes)
    people = len(group)
    who = np.repeat(np.arange(people), np.ceil(random.lognormal(np.log(100), 0.6, people)).astype(int))
    mix = random.dirichlet(np.linspace(3, 1.5, classes), people).cumsum(1)
    label = (random.random((len(who), 1)) > mix[who, :-1]).sum(1)
    personal = skill[:, group % 2] + random.normal(0, 0.9, people) + random.normal(0, 0.5, (2, people))
    ease = random.normal(0, 1, len(who))
    right = random.random((2, len(who))) < expit(personal[:, who] + ease)
    predictions = np.where(right, label, (label + random.integers(1, classes, right.shape)) % classes)
    confidence = 1 / classes + (1 - 1 / classes) * expit(1 + ease)
    probabilities = np.repeat((1 - confidence[:, None]) / (classes - 1), classes, axis=1)
    probabilities[np.arange(len(who)), predictions[0]] = confidence
    return Rows(people, who, label, predictions, [group], probabilities, threshold=0.4 / classes)


def figures(audit):
    """Each kind of figure, with its one or two estimates."""
    groups, spread = audit.subgroups, audit.disparities
    return {
        "F1": [group.f1 for group in groups],
        "change in F1": [group.change for group in groups],
        "precision": [group.precision for group in groups],
        "recall": [group.recall for group in groups],
        "calibration error": [group.calibration_error for group in groups],
        "coverage of sets": [group.coverage for group in groups],
        "AUROC": [group.auroc for group in groups],
        "average precision": [group.average_precision for group in groups],
        "sensitivity at specificity": [group.sensitivity_at_specificity for group in groups],
        "ΔB": [audit.bhe.benefit],
        "ΔH": [audit.bhe.harm_avoidance],
        "ΔE": [audit.bhe.equity],
        "worst group": [spread.worst_f1],
        "gap": [spread.gap],
        "relative disparity": [spread.relative_disparity],
        "demographic parity": [spread.demographic_parity],
        "equal opportunity": [spread.equal_opportunity],
        "equalised odds": [spread.equalised_odds],
        "worst tenth": [audit.worst_tenth.f1],
        "change in worst tenth": [audit.worst_tenth.change],
    }


def studies(number, classes, subgroups=2, skill=SKILL):
    for seed in range(number):
        random = np.random.default_rng([seed, classes])
        yield study(random, random.integers(8, 41, subgroups), classes, skill)


def audited(rows, classes):
    return audit_rows(layout(classes), rows, positive="1" if classes == 2 else None, specificity=0.9)


def population(classes, people=40_000):
    """The true figures, and everyone's own F1 under each model, in rising order."""
    rows = study(np.random.default_rng(0), [people // 2] * 2, classes)
    truth = {
        name: [e.value for e in estimates] for name, estimates in figures(audited(rows, classes)).items()
    }
    return truth, np.sort(count(layout(classes), rows).own_f1(), axis=0)


def coverage(number, classes, truth, own_f1):
    held = defaultdict(list)
    for rows in studies(number, classes):
        audit = audited(rows, classes)
        # In a small study the "tenth" is five people, and so a larger share.
        model, baseline = own_f1[: len(own_f1) * audit.worst_tenth.participants // audit.participants].mean(0)
        truth = truth | {"worst tenth": [model], "change in worst tenth": [model - baseline]}
        for name, estimates in figures(audit).items():
            pairs = zip(estimates, truth[name], strict=True)
            held[name] += [e.low <= true <= e.high for e, true in pairs if None not in (e.low, e.high)]
    return {name: np.mean(outcomes) for name, outcomes in held.items()}


def false_harm(number, classes, subgroups):
    """How often two equally good models draw any verdict of harm."""
    equal = studies(number, classes, subgroups, EQUAL)
    return np.mean([bool(audit_rows(layout(classes, subgroups), rows).harmed) for rows in equal])


def fairlearn_coverage(number, truth):
    """Of subgroup F1, with two classes."""
    from audit_speed import f1
    from fairlearn.metrics import MetricFrame

    held = []
    for rows in studies(number, 2):
        low, high = MetricFrame(
            metrics=f1,
            y_true=rows.label,
            y_pred=rows.predictions[0],
            sensitive_features=rows.levels[0][rows.participant],
            n_boot=100,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        ).by_group_ci
        held += [low[group] <= true <= high[group] for group, true in enumerate(truth["F1"])]
    return np.mean(held)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--fairlearn", type=int, default=500, help="how many of them Fairlearn sees")
    options = parser.parse_args()
    truths = {classes: population(classes) for classes in (2, 6)}
    two, six = (coverage(options.studies, classes, *truth) for classes, truth in truths.items())
    print(f"{'Intervals that held the truth':32}2 classes  6 classes")
    for name in two:
        print(f"{name:32}{two[name]:9.1%}{six[name]:11.1%}")
    for subgroups in (2, 10):
        two, six = (false_harm(options.studies, classes, subgroups) for classes in truths)
        print(f"{f'False harm, {subgroups} subgroups':32}{two:9.1%}{six:11.1%}")
    if options.fairlearn:
        print(f"{'Fairlearn: F1':32}{fairlearn_coverage(options.fairlearn, truths[2][0]):9.1%}")
