"""The audit as a deployment makes it, where the server sees only totals."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from wearfair.fairness import conformal, local, vectors
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.counts import Rows, count, pool
from wearfair.fairness.layout import Grouping, Layout
from wearfair.fairness.local import audit_rows
from wearfair.fairness.summary import summarise

LAYOUT = Layout(
    ("a", "b", "c"),
    (Grouping("sex", ("f", "m")), Grouping("cluster", ("0", "1"), "cluster", by_row=True)),
    probabilities=True,
    conformal=True,
)


def make_rows(people, seed=0):
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(people), random.integers(10, 40, people))
    label = random.integers(3, size=len(who))
    odds = np.exp(
        random.normal(random.uniform(0, 2, people)[who, None] * np.eye(3)[label], size=(2, len(who), 3))
    )
    levels = [np.arange(people) % 2, random.integers(2, size=len(who))]
    return Rows(people, who, label, odds.argmax(-1), levels, odds[0] / odds[0].sum(1, keepdims=True), 0.2)


def phone(rows, participant):
    mine = rows.participant == participant
    levels = [rows.levels[0][[participant]], rows.levels[1][mine]]
    who = np.zeros(mine.sum(), int)
    return Rows(1, who, rows.label[mine], rows.predictions[:, mine], levels, rows.probabilities[mine], 0.2)


def federated(layout, nodes, stayed=slice(None), noise=(0, 0), seed=0):
    def total(parts, deviation):
        random, each = np.random.default_rng(seed), [part.each() for part in parts]
        summed = {name: sum(np.round(own[name] * 2**24).sum(0) for own in each) / 2**24 for name in each[0]}
        return {name: random.normal(values, deviation) for name, values in summed.items()}

    counts = [count(layout, rows) for rows in nodes]
    pooled = pool(total([own.tallies() for own in counts], noise[0]))
    second = total([own.deviations(pooled) for own in counts[stayed]], noise[1])
    return summarise(layout, pooled, second, noise=noise)


def leaves(node):
    if isinstance(node, dict | list):
        return [
            leaf for child in (node.values() if isinstance(node, dict) else node) for leaf in leaves(child)
        ]
    return [node]


def test_one_phone_each_in_fixed_point_gives_the_audit_made_in_memory():
    rows = make_rows(30)
    ours, theirs = federated(LAYOUT, [phone(rows, n) for n in range(30)]), audit_rows(LAYOUT, rows)
    exact = [leaves(audit.model_dump(exclude={"worst_tenth"})) for audit in (ours, theirs)]
    assert exact[0] == approx(exact[1], abs=1e-5)
    assert ours.worst_tenth.f1.value == approx(theirs.worst_tenth.f1.value, abs=0.005)


def test_batches_change_nothing(monkeypatch):
    rows = make_rows(30)
    whole = audit_rows(LAYOUT, rows)
    monkeypatch.setattr(local, "MEMBERSHIPS", 28)
    assert leaves(audit_rows(LAYOUT, rows).model_dump()) == approx(leaves(whole.model_dump()))


def test_a_phone_without_labelled_rows_adds_nothing():
    rows = make_rows(10)
    empty = replace(
        phone(replace(rows, participant=rows.participant + 1), 0), levels=[np.array([0]), np.zeros(0, int)]
    )
    assert federated(LAYOUT, [rows, empty]) == federated(LAYOUT, [rows])


def test_dropouts_between_the_sums_do_not_narrow_the_intervals():
    rows = make_rows(200)
    phones = [phone(rows, n) for n in range(200)]
    whole, half = (federated(LAYOUT, phones, stayed).f1 for stayed in (slice(None), slice(100)))
    assert half.value == whole.value
    assert half.high - half.low == approx(whole.high - whole.low, rel=0.15)


def test_intervals_include_the_noise_of_differential_privacy():
    layout = replace(LAYOUT, probabilities=False, conformal=False, most_rows=1)
    rows = make_rows(600)
    truth = audit_rows(layout, rows)
    noisy = [federated(layout, [rows], noise=(8, 0), seed=seed) for seed in range(200)]
    for figure in (lambda a: a.subgroups[0].f1, lambda a: a.subgroups[0].change, lambda a: a.bhe.benefit):
        true, found = figure(truth), [figure(audit) for audit in noisy]
        spread = np.std([estimate.value for estimate in found])
        assert spread > (true.high - true.low) / 3  # so the plain interval would not do
        assert np.mean([estimate.low <= true.value <= estimate.high for estimate in found]) >= 0.9
        assert np.mean([estimate.high - estimate.low for estimate in found]) < 7 * spread
    assert noisy[0].noisy


@pytest.mark.parametrize("seed", range(6))
def test_noise_that_swamps_the_counts_still_gives_an_audit(seed):
    audit = federated(replace(LAYOUT, most_rows=1), [make_rows(12)], noise=(50, 500), seed=seed)
    assert not audit.harmed
    assert (audit.disparities.demographic_parity.value or 0) <= 1
    assert all(np.isfinite(leaf) for leaf in leaves(audit.model_dump()) if isinstance(leaf, float))


def test_no_first_vector_passes_its_bound():
    layout = replace(LAYOUT, most_rows=2)
    each = count(layout, make_rows(50)).tallies().each()
    norms = np.linalg.norm(np.hstack([values.reshape(50, -1) for values in each.values()]), axis=1)
    assert vectors.first_bound(layout) / 3 < norms.max() <= vectors.first_bound(layout)


def test_the_conformal_threshold_covers_just_over_nine_tenths():
    rows = make_rows(200)
    scores = rows.probabilities[np.arange(len(rows.label)), rows.label]
    sets = conformal.prediction_sets(rows.probabilities, conformal.threshold(scores))
    assert 0.9 <= sets[np.arange(len(sets)), rows.label].mean() <= 0.915


def test_declared_levels_take_any_spelling_and_leave_the_rest_unknown():
    assert Attribute("sex", ("Female", "1")).codes(["female", 1.0, None, "other"]).tolist() == [0, 1, 2, 2]
    age = Attribute("age", edges=(30, 50.5))
    assert [age.declared[code] for code in age.codes([30, 31, 51, None])] == [
        "≤ 30",
        "> 30, ≤ 50.5",
        "> 50.5",
        "unknown",
    ]


def test_small_levels_of_a_number_join_a_neighbour():
    age = Attribute("age", edges=(30, 50))
    merged = age.merged(age.census([20] * 6 + [40] * 9 + [60] * 2).sum(0))
    assert merged.grouping.levels == ("≤ 30", "> 30, ≤ 50 or > 50")
    assert merged.codes([20, 40, 60, None]).tolist() == [0, 1, 1, 0]


@given(st.lists(st.integers(0, 9), min_size=5, max_size=5), st.booleans())
def test_after_merging_every_level_and_its_complement_have_five(sizes, numeric):
    attribute = Attribute("x", edges=(0, 1, 2)) if numeric else Attribute("x", ("0", "1", "2", "3"))
    values = [value for value, size in zip([0, 1, 2, 3, None], sizes, strict=True) for _ in range(size)]
    merged = attribute.merged(np.array(sizes, float))
    if merged is None:
        assert sum(size >= 5 for size in sizes) < 2 or any(0 < size < 5 for size in sizes)
    else:
        people = np.bincount(merged.codes(values))
        assert min(people.min(), (len(values) - people).min()) >= 5


def test_the_participants_half_imports_only_numpy():
    modules = ", ".join(
        f"wearfair.fairness.{name}" for name in ("attributes", "conformal", "counts", "vectors")
    )
    script = f"import sys, {modules}; print(*{{'scipy', 'polars', 'pydantic', 'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
