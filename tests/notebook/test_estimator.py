"""The scikit-learn estimator, in scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import wearfair
from wearfair import FederatedClassifier, UserError


@pytest.fixture(scope="module")
def rows(table):
    frame = pd.DataFrame(table.to_dict(as_series=False))
    return frame.drop(columns="label"), frame["label"]


@pytest.fixture(scope="module")
def fitted(rows, brief):
    return FederatedClassifier(config=brief).fit(*rows)


def test_it_trains_the_model_that_a_run_keeps(fitted, rows, table, brief):
    kept = wearfair.simulate(table, config=brief, folds=2).model
    assert fitted.model_.digest == kept.digest
    expected = kept.predict(table)
    assert_array_equal(fitted.predict(rows[0]), expected["prediction"])
    assert_allclose(fitted.predict_proba(rows[0]), expected.select("p_no", "p_yes"), atol=1e-5)
    assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(table.drop("label")), expected["prediction"]
    )


def test_participants_may_be_groups_an_index_or_another_column(fitted, rows, brief):
    X, y = rows
    expected, numbers = fitted.predict_proba(X), X[["a", "b"]].to_numpy()
    arrays = FederatedClassifier(config=brief).fit(numbers, np.where(y == "yes", 10, 9), X["participant"])
    assert arrays.classes_.tolist() == [9, 10]  # which sort the other way as text
    assert_array_equal(
        arrays.predict(numbers, X["participant"]),
        9 + arrays.predict_proba(numbers, X["participant"]).argmax(1),
    )
    assert arrays.score(numbers, np.where(y == "yes", 10, 9), groups=X["participant"]) > 0.7

    indexed = X.set_index(["participant", "time"])
    pipeline = make_pipeline(FunctionTransformer(lambda x: x * 1.0), FederatedClassifier(config=brief))
    assert_allclose(pipeline.fit(indexed, y).predict_proba(indexed[::-1])[::-1], expected)

    renamed = X.rename(columns={"participant": "who", "time": "day"})
    assert_allclose(
        FederatedClassifier(config=brief, participant="who", time="day")
        .fit(renamed, y)
        .predict_proba(renamed),
        expected,
    )


def test_rows_without_participants_are_never_one_persons(rows, brief):
    X, y = rows
    numbers, model = X[["a", "b"]].to_numpy(), FederatedClassifier(config=brief)
    with pytest.raises(UserError, match="Nothing says whose each row is"):
        model.fit(numbers, y)
    model.fit(numbers, y, X["participant"])
    with pytest.warns(UserWarning, match="a stranger's first"):
        unknown = model.predict_proba(numbers)
    assert_allclose(unknown, model.predict_proba(numbers, np.arange(len(y))), atol=2e-6)
    assert not np.allclose(unknown, model.predict_proba(numbers, X["participant"]), atol=0.01)


@pytest.mark.filterwarnings("error:Nothing says")
def test_cross_validation_equals_a_loop_over_the_folds(rows, brief):
    X, y = rows
    model, folds, people = FederatedClassifier(config=brief), GroupKFold(2), X["participant"]
    expected = [
        accuracy_score(y[test], clone(model).fit(X.loc[train], y[train]).predict(X.loc[test]))
        for train, test in folds.split(X, y, people)
    ]
    assert_allclose(cross_val_score(model, X, y, groups=people, cv=folds), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(model, X[["a", "b"]].to_numpy(), y, params={"groups": people}, cv=folds)
    assert_allclose(routed, expected)


def test_a_setting_is_a_parameter(brief):
    first = FederatedClassifier(config=brief)
    changed = clone(clone(first).set_params(config__training__batch=4, seed=3))
    assert (changed.config.training.batch, changed.config.training.rounds, changed.seed) == (4, 5, 3)
    assert "batch" not in first.config["training"]
    with pytest.raises(UserError, match="rouns"):
        first.set_params(config__training__rouns=4)


def test_refusals(rows):
    X, y = rows
    with pytest.raises(NotFittedError):
        FederatedClassifier().predict(X)
    with pytest.raises(UserError, match="column 'Label', which can't be a feature"):
        FederatedClassifier().fit(X.assign(Label=y), y)
    with pytest.raises(UserError, match="predicts without labels"):
        FederatedClassifier(config={"label_delay": "1"}).fit(X, y)
    with pytest.raises(UserError, match="600 rows, but there are 599"):
        FederatedClassifier().fit(X, y[1:])
    with pytest.raises(UserError, match="differ only in spelling"):
        FederatedClassifier().fit(X, y.where(X["time"] > 0, "Yes"))
