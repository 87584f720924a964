"""Subtracting what an audit shows gives away no crossed subgroup of under five people."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest

from wearfair.fairness import suppression
from wearfair.fairness.audit import audit


def cohort(**columns):
    """Two rows for each person, and their attributes."""
    people = pl.DataFrame(columns).with_row_index("participant").cast(pl.String)
    rows = people.select("participant").join(pl.DataFrame({"label": ["a", "b"]}), how="cross")
    return rows.with_columns(prediction="label"), people


def table(sizes):
    places = [place for place, size in np.ndenumerate(np.array(sizes)) for _ in range(size)]
    return cohort(x=[f"x{x}" for x, _ in places], y=[f"y{y}" for _, y in places])


def leaks(result, rows, people):
    """Sums and differences of a crossing's small cells that hold under five people, and follow by rank."""
    known = rows.join(people, "participant", maintain_order="left")

    columns = {name: np.array(values) for name, values in known.to_dict(as_series=False).items()}

    def members(subgroup):
        parts = [part.split(": ") for part in subgroup.name.split(" and ")]
        return np.prod([np.isin(columns[name], level.split(" or ")) for name, level in parts], 0)

    def follows(shown):
        basis = np.array([np.ones(len(known)), *(members(each) for each in shown if not each.too_small)])
        inverse = np.linalg.pinv(basis, 1e-9)
        return lambda vector: np.abs(vector @ inverse @ basis - vector).max() < 1e-7

    anyway, by_all, found = follows(result.subgroups), follows([*result.subgroups, *result.crossed]), []
    for name in {each.attribute for each in result.crossed}:
        own = [each for each in result.crossed if each.attribute == name]
        levels = [each for each in result.subgroups if each.attribute in name.split(" × ")]
        small = [members(each) for each in own if each.too_small]
        by_own = follows([*levels, *own])
        for size, now in [(1, by_all), (2, by_own), (3, by_own)]:
            for cells, signs in product(combinations(small, size), product((1, -1), repeat=size - 1)):
                vector = np.array([1, *signs]) @ cells
                if len(set(columns["participant"][vector != 0])) < 5 and now(vector):
                    found += [] if anyway(vector) else [name]
    return found


def shown(result):
    return {each.name for each in result.crossed if not each.too_small}


def test_no_small_cell_follows_in_random_cohorts():
    open_to_it = kept = fair = 0
    for seed in range(16):
        random = np.random.default_rng(seed)
        size = random.integers(60, 140)

        def draw(prefix, levels, count=size, random=random):
            codes = random.choice(levels, count, p=random.dirichlet([6] * levels))
            return [f"{prefix}{code}" for code in codes]

        site = draw("s", 4)
        nested = {"land": ["north" if each < "s2" else "south" for each in site]} if seed % 2 else {}
        rows, people = cohort(site=site, band=draw("b", 3), sex=draw("x", 2), **nested)
        context = ["motion"] * (seed % 3 == 0)
        rows = rows.with_columns(motion=pl.Series(draw("m", 3, 2 * size)))
        safe, exact = (
            audit(rows, attributes=people, context=context, exact_levels=each) for each in (False, True)
        )
        assert not leaks(safe, rows, people), seed
        open_to_it += bool(leaks(exact, rows, people))
        kept, fair = kept + len(shown(safe)), fair + len(shown(exact))
    assert open_to_it >= 8
    assert kept > 0.7 * fair


@pytest.mark.parametrize(
    ("sizes", "left_out"),
    [
        ([[9, 9], [9, 9]], 0),
        ([[1, 9], [9, 9]], 3),
        ([[1, 9, 8, 7], [6, 9, 8, 7], [9, 5, 8, 7], [6, 7, 8, 9]], 3),
        ([[3, 3, 9], [3, 3, 9], [9, 9, 9]], 0),
        ([[1, 1, 9], [4, 4, 9], [9, 9, 9]], 2),
    ],
)
def test_no_more_are_left_out_than_must_be(sizes, left_out):
    rows, people = table(sizes)
    result = audit(rows, attributes=people)
    assert not leaks(result, rows, people)
    assert len(shown(result)) == (np.array(sizes) >= 5).sum() - left_out
    assert any("left out and not judged" in note for note in result.notes) == bool(left_out)
    for each in result.crossed:
        assert each.participants == sizes[int(each.name[4])][int(each.name[-1])]


def test_cells_that_there_is_no_time_to_check_are_left_out(monkeypatch):
    monkeypatch.setattr(suppression, "MOST_WORK", 0)
    rows, people = table([[1, 9, 9], [9, 9, 9], [9, 9, 9]])
    assert not shown(audit(rows, attributes=people))
