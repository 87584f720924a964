"""Grouping weighted prototypes: UMAP, Gaussian mixtures and BIC."""

import importlib
import sys
import warnings
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Floats = NDArray[np.float64]

FEWEST_PROTOTYPES = 8
"""With fewer there is no shape to find."""


class Partition(NamedTuple):
    bic: float
    cluster: NDArray[np.int64]  # [prototypes]


def embed(prototypes: Floats, seed: int) -> Floats:
    """[prototypes, 2]. So few points settle in few epochs."""
    # umap warns of optional packages and that a seed makes it serial, and leaves OpenMP set to every core.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        reducer = _uncompiled_umap().UMAP(
            n_neighbors=min(10, len(prototypes) - 1),
            n_epochs=40,
            negative_sample_rate=3,
            init="pca",
            random_state=seed,
        )
        return np.asarray(reducer.fit_transform(prototypes), np.float64)


@cache
def _uncompiled_umap() -> Any:
    """A copy of the package that is ours alone, so that the user's own `import umap` is still compiled.

    Compiling takes a minute after an install and seconds in each process, and would save a tenth of a second.
    """

    def withdrawn() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] == "umap"}

    theirs = withdrawn()
    try:
        with mock.patch("numba.core.config.DISABLE_JIT", True):
            return importlib.import_module("umap")
    finally:
        withdrawn()
        sys.modules.update(theirs)


def partitions(points: Floats, weights: Floats, most: int, seed: int) -> list[Partition]:
    """One for each number of components from 1 to `most`, or to as many as the points can bear.

    Prototypes are far fewer than the rows they stand for, and BIC finds clusters in pure noise if it counts
    rows. It counts N = (Σw)² / Σw² instead, and mixtures are fitted to N points resampled by weight.
    """
    from sklearn.mixture import GaussianMixture

    effective = weights.sum() ** 2 / (weights @ weights)
    weights = weights * effective / weights.sum()
    drawn = points[np.searchsorted(weights.cumsum(), np.arange(0.5, effective))]
    found = []
    for components in range(1, min(most, max(1, len(np.unique(drawn, axis=0)) // 4)) + 1):
        # The floor on variance keeps a component from collapsing onto copies of one prototype.
        mixture = GaussianMixture(
            components,
            reg_covar=0.01 * points.var(0).mean() + 1e-9,
            n_init=2,
            max_iter=1000,
            random_state=seed,
        )
        mixture.fit(np.tile(drawn, (2, 1)) if len(drawn) < 2 else drawn)
        bic = (6 * components - 1) * np.log(effective) - 2 * weights @ mixture.score_samples(points)
        found.append(Partition(float(bic), np.unique(mixture.predict(points), return_inverse=True)[1]))
    return found
