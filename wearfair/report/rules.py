"""A model's behaviour as a few if-then rules: a small decision tree that is fitted to its predictions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel
from sklearn.tree import DecisionTreeClassifier

from wearfair.fairness.scores import Floats, Ints, macro_f1

SIZES = (2, 4, 8, 16, 32)
MOST_CONDITIONS = 5
TOLERANCE = 0.01
"""A smaller tree is preferred if its F1 against the model is within this of the best."""
FAITHFUL = 0.8
"""Rules that agree with their model on less of the rows than this are only a sketch of it."""
LEAST_ROWS = 20
"""In each third of the participants."""


class Rule(BaseModel):
    conditions: list[str]
    prediction: str
    share: float
    fidelity: float | None
    """Of the unseen participants' rows that it covers, the share on which the model agrees."""


class RuleSet(BaseModel):
    rules: list[Rule]
    fidelity: float
    """The share of unseen participants' rows on which rules and model agree."""
    guessing: float
    """The fidelity of always naming the model's commonest prediction."""
    conditions: float
    """In a rule, on average."""
    conflicts: float
    """The share of rows on which rules that were drawn from two different thirds of the people disagree."""
    reversals: list[str]
    """Terms whose higher values point towards a class in one rule, and away from it in another."""

    @property
    def sketchy(self) -> bool:
        return self.fidelity < max(FAITHFUL, self.guessing)


@dataclass(frozen=True)
class _Step:
    term: int
    threshold: float
    above: bool
    missing: bool


def extract(
    values: Floats, terms: Sequence[str], predicted: Ints, classes: Sequence[str], third: Ints
) -> RuleSet | None:
    """Rules over `values` [row, term], or None if there are too few rows.

    `third` deals participants into 0, 1 and 2. The first two choose and fit the tree, and the last judges it.
    """
    first, second, unseen = (third == number for number in range(3))
    if min(first.sum(), second.sum(), unseen.sum()) < LEAST_ROWS:
        return None
    values = values.clip(-1e30, 1e30).astype(np.float32)

    def fit(rows: Any, size: int) -> Any:
        tree = DecisionTreeClassifier(
            max_leaf_nodes=size, max_depth=MOST_CONDITIONS, min_samples_leaf=0.01, random_state=0
        )
        return tree.fit(values[rows], predicted[rows])

    def agreement(pair: Sequence[Any]) -> float:
        guesses = np.concatenate([pair[0].predict(values[second]), pair[1].predict(values[first])])
        cells = np.concatenate([predicted[second], predicted[first]]) * len(classes) + guesses
        return float(macro_f1(np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)))

    pairs = {size: (fit(first, size), fit(second, size)) for size in SIZES}
    scores = {size: agreement(pair) for size, pair in pairs.items()}
    size = next(size for size in SIZES if scores[size] >= max(scores.values()) - TOLERANCE)
    tree = fit(~unseen, size)

    agrees = tree.predict(values) == predicted
    reaches, gappy = tree.decision_path(values).tocsc(), np.isnan(values).any(0)
    rules = []
    for node, path in _ends(tree.tree_):
        rows = reaches[:, [node]].indices
        judged = agrees[rows][unseen[rows]]
        rules.append(
            Rule(
                conditions=_conditions(path, terms, gappy),
                prediction=classes[tree.classes_[_outcomes(tree.tree_, node).pop()]],
                share=len(rows) / len(values),
                fidelity=judged.mean() if len(judged) else None,
            )
        )
    one, other = (half.predict(values[unseen]) for half in pairs[size])
    return RuleSet(
        rules=sorted(rules, key=lambda rule: -rule.share),
        fidelity=agrees[unseen].mean(),
        guessing=(predicted[unseen] == np.bincount(predicted[~unseen]).argmax()).mean(),
        conditions=sum(len(rule.conditions) for rule in rules) / len(rules),
        conflicts=(one != other).mean(),
        reversals=[terms[term] for term in _reversals(tree.tree_)],
    )


def _outcomes(tree: Any, node: int) -> set[int]:
    """The classes of the leaves under a node."""
    left, right = tree.children_left[node], tree.children_right[node]
    return {int(tree.value[node].argmax())} if left < 0 else _outcomes(tree, left) | _outcomes(tree, right)


def _ends(tree: Any, node: int = 0, path: tuple[_Step, ...] = ()) -> Iterator[tuple[int, tuple[_Step, ...]]]:
    """Each node from which on the prediction is settled, and the way to it."""
    if len(_outcomes(tree, node)) == 1:
        yield node, path
        return
    for above, child in enumerate([tree.children_left[node], tree.children_right[node]]):
        missing = bool(tree.missing_go_to_left[node]) != bool(above)
        yield from _ends(
            tree, child, (*path, _Step(tree.feature[node], tree.threshold[node], bool(above), missing))
        )


def _conditions(path: Sequence[_Step], terms: Sequence[str], gappy: Any) -> list[str]:
    conditions = []
    for term in dict.fromkeys(step.term for step in path):
        steps = [step for step in path if step.term == term]
        low = max((step.threshold for step in steps if step.above), default=-np.inf)
        high = min((step.threshold for step in steps if not step.above), default=np.inf)
        limits = [
            f"{sign} {_number(limit)}" for sign, limit in [(">", low), ("≤", high)] if np.isfinite(limit)
        ]
        if low == np.inf or not limits:  # the tree asks only whether there is a value
            conditions.append(f"{terms[term]} is {'missing' if low == np.inf else 'present'}")
        else:
            missing = " or missing" if gappy[term] and all(step.missing for step in steps) else ""
            conditions.append(f"{terms[term]} {', '.join(limits)}{missing}")
    return conditions


def _number(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-").replace("-", "−")


def _reversals(tree: Any) -> list[int]:
    directions = defaultdict(set)
    for node in range(tree.node_count):
        if len(_outcomes(tree, node)) > 1 and np.isfinite(tree.threshold[node]):
            shift = (tree.value[tree.children_right[node]] - tree.value[tree.children_left[node]])[0]
            directions[tree.feature[node], shift.argmax()].add("towards")
            directions[tree.feature[node], shift.argmin()].add("away")
    return sorted({term for (term, _), seen in directions.items() if len(seen) > 1})
