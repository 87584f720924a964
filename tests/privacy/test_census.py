"""The server reads an exact count of contributors only where it must tell five from four."""

from dataclasses import dataclass

import numpy as np
import pytest
from probes import Labels

from wearfair.sums import federation
from wearfair.sums.cells import open_cells
from wearfair.sums.task import Request
from wearfair.tasks.base import LabelCensus


@dataclass(frozen=True, kw_only=True, eq=False)
class Whole(Labels):
    """With one cell."""

    name = "whole"
    census = LabelCensus()


@pytest.fixture
def unmasked(monkeypatch):
    """The places that the server has had unmasked."""
    seen, reveal = set(), federation.reveal

    def noting(closed, places, *rest):
        seen.update(np.flatnonzero(places).tolist())
        return reveal(closed, places, *rest)

    monkeypatch.setattr(federation, "reveal", noting)
    return seen


def test_a_crowded_cell_is_opened_without_its_exact_count(network, unmasked):
    own = np.ones((24, 3), int)
    own[5:, 1], own[4:, 2] = 0, 0
    total = network(own, secure=False).federation(seed=0).sum(Labels(size=3, gated=True))
    assert total.values.tolist() == [24, 5, 0]
    assert (3 in unmasked, 4 in unmasked) == (False, True)  # three noisy counts come before the exact ones


@pytest.mark.parametrize(("people", "read"), [(24, {0, 2, 3}), (5, {1, 2, 3})])
def test_a_task_s_only_cell_is_counted_exactly_only_among_a_few(network, unmasked, people, read):
    total = network(np.ones((people, 2), int), per_node=3).federation().sum(Whole())
    assert (total.values.tolist(), unmasked) == ([people] * 2, read)


@pytest.mark.parametrize(("noisy", "exact", "count_noise"), [(0, 5, 0.1), (10, 4, 0.1), (20, 4, 0.3)])
def test_noise_neither_closes_a_task_s_only_cell_nor_opens_one_of_four(noisy, exact, count_noise):
    def unmask(first, wanted):
        return wanted * (noisy, exact)[first]

    assert open_cells(Request(Whole(), 100, 0, count_noise), unmask, 5, np.zeros) == (exact == 5)
