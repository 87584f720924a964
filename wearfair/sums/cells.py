"""Which cells of a task, such as bins, prototypes or subgroups, have enough contributors to be asked for."""

import numpy as np
from numpy.typing import NDArray


def open_cells(
    contributors: NDArray[np.float64], needed: int, margin: int, *, cover: bool
) -> tuple[NDArray[np.bool_], float]:
    """The cells with `needed` contributors and `margin` more, and how many dropouts they could all bear.

    The margin never closes the fullest cell. Cells along the last axis divide the same rows, so a known total
    less the open ones gives the closed ones. With `cover`, the next thinnest is closed beside a thin one.
    """
    surplus = contributors - needed
    cells = surplus >= np.clip(surplus.max(), 0, margin)
    if cover:
        thin = ((contributors > 0) & (surplus < 0)).any(-1, keepdims=True)
        covered = (~cells & (surplus >= 0)).any(-1, keepdims=True)
        thinnest = np.where(cells, surplus, np.inf).argmin(-1, keepdims=True)
        cells &= ~(thin & ~covered & (np.arange(cells.shape[-1]) == thinnest))
    return cells, float(surplus[cells].min(initial=np.inf))
