"""A simulated federation as a scikit-learn classifier."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from wearfair.data.values import listed, name_key, value_key
from wearfair.errors import UserError
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folds import split
from wearfair.simulation.pooling import keepable_strategy

_WHO = "Keep the column or index level {!r} in X, or pass groups"


class FederatedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trains the model that `simulate` keeps, with a fifth of the participants validating.

    A row's participant is its `groups`, or else X's column or pandas index level of that name. Its history is
    that participant's earlier rows in the same X, by `time` or else in order. Predictions use no labels.

    Args:
        config: Settings, or their TOML file or dictionary. A search names one as `config__training__rounds`.
        participant, time: The names of those two in X. Neither is a feature.
    """

    # With metadata routing on, `groups` then arrive without being asked for.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        strategy: str | None = None,
        *,
        config: Settings | Mapping[str, Any] | str | Path | None = None,
        seed: int | None = None,
        participant: str = "participant",
        time: str = "time",
    ) -> None:
        self.strategy, self.config, self.seed = strategy, config, seed
        self.participant, self.time = participant, time

    def set_params(self, **params: Any) -> Self:
        settings = {name: params.pop(name) for name in list(params) if name.startswith("config__")}
        super().set_params(**params)
        for name, value in settings.items():
            for part in name.split("__")[:0:-1]:
                value = {part: value}
            self.config = Settings.of(self.config).but(**value)
        return self

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        settings = Settings.of(self.config).but(strategy=self.strategy, seed=self.seed)
        if settings.label_delay or settings.availability.pattern:
            raise UserError(
                "The estimator predicts without labels and simulates no phones. "
                "For a label delay or an availability, use wearfair.simulate."
            )
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        table = self._table(X, groups, fitting=True)
        if "participant" not in table:
            raise UserError(
                f"Nothing says whose each row is. {_WHO.format(self.participant)} to fit. cross_val_score "
                "gives its own groups only to the splitter, so add params={'groups': groups}."
            )
        cohort = load_cohort(_with(table, "label", labels.astype(str)))
        self.classes_ = np.unique(labels)
        if sorted(map(value_key, cohort.samples.classes)) != sorted(map(value_key, self._names())):
            raise UserError(
                f"The classes {listed(self._names())} are read as {listed(cohort.samples.classes)}. Rename "
                "those that differ only in spelling, or that look like a missing value."
            )
        keepable_strategy(cohort, settings)
        fold = split(cohort.samples, (), None, settings.seed, private=bool(settings.privacy.epsilon))
        self.model_ = train_fold(cohort, fold, settings, Engine(), lambda event: None).model
        return self

    def predict(self, X: Any, groups: ArrayLike | None = None) -> NDArray[Any]:
        predicted, _ = self._predictions(X, groups)
        return predicted

    def predict_proba(self, X: Any, groups: ArrayLike | None = None) -> NDArray[np.float64]:
        _, rounded = self._predictions(X, groups)
        return np.asarray(rounded / rounded.sum(1, keepdims=True))

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> float:
        """Accuracy, as for any classifier. The report's F1 is `scoring="f1_macro"`."""
        return float(accuracy_score(y, self.predict(X, groups), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _names(self) -> list[str]:
        return [*self.classes_.astype(str).tolist()]

    def _predictions(self, X: Any, groups: ArrayLike | None) -> tuple[NDArray[Any], NDArray[np.float64]]:
        check_is_fitted(self, "model_")
        table = self._table(X, groups, fitting=False)
        if "participant" not in table:
            if self.model_.uses_history:
                warnings.warn(
                    "Nothing says whose each row is, so each is predicted as a stranger's first, with no "
                    f"history. {_WHO.format(self.participant)}.",
                    stacklevel=3,
                )
            table = _with(table, "participant", np.arange(len(table)))
        found = self.model_.predict(table)
        spelled = {value_key(name): name for name in self.model_.manifest.classes}
        names = [spelled[value_key(name)] for name in self._names()]
        chosen = (np.asarray(found["prediction"])[:, None] == np.array(names)).argmax(1)
        return self.classes_[chosen], np.column_stack([found[f"p_{name}"] for name in names])

    def _table(self, X: Any, groups: ArrayLike | None, *, fitting: bool) -> Any:
        """A polars or pandas frame, with the participant and the time under their usual names."""
        framed = isinstance(X, pl.DataFrame) or hasattr(X, "iloc")
        X = X if framed else check_array(X, ensure_all_finite="allow-nan")
        validate_data(self, X, reset=fitting, skip_check_array=True)
        table = X if framed else pl.DataFrame(X, [f"x{at}" for at in range(X.shape[1])], orient="row")
        roles = {self.participant: "participant", self.time: "time"}
        reserved = ("label", *roles.values())
        if taken := [str(n) for n in table.columns if n not in roles and name_key(str(n)) in reserved]:
            raise UserError(
                f"X has the column {taken[0]!r}, which can't be a feature. Drop it, or name it with "
                "participant= or time=."
            )
        if isinstance(table, pl.DataFrame):
            table = table.rename(roles, strict=False)
        else:
            levels = [name for name in table.index.names if name in roles and name not in table]
            table = (table.reset_index(levels) if levels else table).rename(columns=roles)
        return table if groups is None else _with(table, "participant", column_or_1d(groups).astype(str))


def _with(table: Any, name: str, values: NDArray[Any]) -> Any:
    if len(values) != len(table):
        raise UserError(f"X has {len(table):,} rows, but there are {len(values):,} of their {name}s.")
    if isinstance(table, pl.DataFrame):
        return table.with_columns(pl.Series(name, values))
    return table.assign(**{name: values})
