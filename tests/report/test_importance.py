from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

from wearfair.data.delay import KnownLabels
from wearfair.data.samples import read_samples
from wearfair.model.classified import Classified
from wearfair.report.importance import MOST_VALUES, importance, together


class Scorer:
    """All that importance may use of a model."""

    def __init__(self, score):
        self.score, self.values = score, 0

    def classify(self, samples):
        score, self.values = self.score(samples), self.values + samples.x.size
        return Classified(np.c_[1 - score, score], np.zeros(len(score), int), (score > 0.5) * 1)


def samples(label, **features):
    row = np.arange(len(label))
    table = pl.DataFrame({"participant": row // 100, "time": row % 100, "label": 1 * label, **features})
    return read_samples(table.sample(fraction=1, shuffle=True, seed=0))


def falls(found):
    return {each.feature: each.fall.value for each in found.features}


def test_it_is_scikit_learns_permutation_importance():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 3000))
    rows = samples(random.normal([0, 1, 2] @ x) > 0, noise=x[0], weak=x[1], strong=x[2])
    fitted = LogisticRegression().fit(rows.x, rows.y)
    theirs = permutation_importance(fitted, rows.x, rows.y, scoring="roc_auc", n_repeats=10, random_state=0)
    ours = importance(Scorer(lambda own: fitted.predict_proba(own.x)[:, 1]), rows)
    assert list(falls(ours)) == ["strong", "weak", "noise"]
    assert list(falls(ours).values()) == pytest.approx(theirs.importances_mean[::-1], abs=0.015)
    strong = ours.features[0]
    assert strong.fall.low < theirs.importances_mean[2] < strong.fall.high < strong.fall.low + 0.06
    assert 0.2 < strong.deviation / theirs.importances_std[2] < 3


def test_a_raw_channel_and_a_column_of_words_are_each_shuffled_whole():
    assert together(["x[0]", "day=Mon", "x[1]", "day=Tue", "y[g]"]) == {
        "x": [0, 2],
        "day": [1, 3],
        "y[g]": [4],
    }
    level = np.random.default_rng(0).normal(size=1000)
    rows = samples(level > 0, **{"x[0]": level, "x[1]": level})

    def score(own):
        assert (own.x[:, 0] == own.x[:, 1]).all()
        return expit(own.x[:, 0])

    assert falls(importance(Scorer(score), rows)) == {"x": pytest.approx(0.5, abs=0.03)}


def test_each_copy_of_a_wearer_keeps_its_own_labels_and_their_delay():
    random = np.random.default_rng(0)
    rows = samples(np.arange(2000) // 20 % 2, noise=random.normal(size=2000))
    late, soon = (
        importance(Scorer(lambda own, delay=delay: 1.0 * (KnownLabels(own, delay).latest == 1)), rows)
        for delay in ("20", "1")
    )
    assert late.auroc < 0.2 < 0.9 < soon.auroc
    assert falls(soon) == {"noise": 0}


def test_a_wide_table_is_searched_in_blocks_and_one_class_gets_nothing():
    x = np.random.default_rng(0).normal(size=(400, 1000))
    rows = samples(x[7] + x[333] > 0, **{f"f{at}": column for at, column in enumerate(x)})
    model = Scorer(lambda own: expit(own.x[:, 7] + own.x[:, 333]))
    found = importance(model, rows)
    assert {name for name, fall in falls(found).items() if fall > 0.1} == {"f7", "f333"}
    assert len(found.features) + found.left_out == 400
    assert model.values < 1.1 * MOST_VALUES
    assert importance(model, replace(rows, y=0 * rows.y)) is None
