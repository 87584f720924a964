from math import ceil, log2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from wearfair.sums.graph import ring


def adjacency(graph):
    matrix = np.zeros((graph.seats, graph.seats), np.float32)
    for seat in range(graph.seats):
        matrix[seat, graph.neighbours(seat)] = 1
    return matrix


@given(st.integers(1, 120), st.randoms(use_true_random=False))
def test_the_graph_is_regular_and_knows_when_it_is_cut(seats, rng):
    graph = ring(seats)
    matrix = adjacency(graph)
    assert (matrix == matrix.T).all()
    assert matrix.trace() == 0
    assert (matrix.sum(0) == graph.degree).all()
    kept = rng.sample(range(seats), rng.randint(1, min(seats, 6)))
    assert graph.joins(kept) == (connected_components(matrix[np.ix_(kept, kept)])[0] == 1)


@pytest.mark.parametrize("seats", [2, 3, 5, 17, 26, 50, 85, 250, 1000, 100_000])
def test_the_bounds_hold_by_scipy(seats):
    graph, dropouts = ring(seats), ceil(0.3 * seats)
    assert graph.colluders >= seats // 20
    assert seats * hypergeom.sf(graph.threshold - 1, seats - 1, graph.colluders, graph.degree) <= 2**-40
    assert dropouts * hypergeom.cdf(graph.threshold - 1, seats - 1, seats - dropouts, graph.degree) <= 5e-4
    assert graph.degree <= 7.5 * log2(seats)


@pytest.mark.parametrize("independent", [False, True])
def test_85_nodes_lose_under_one_sum_in_a_thousand_at_30_percent_dropout(independent):
    graph, draws = ring(85), np.random.default_rng(0).random((100_000, 85))
    silent = draws < 0.3 if independent else draws.argsort(axis=1) < 26
    lost = (silent & (~silent @ adjacency(graph) < graph.threshold)).any(axis=1)
    assert lost.mean() < 1e-3
