"""The headline, the findings and the rows never disagree, whatever the data."""

import re
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wearfair.fairness.counts import Rows, count, pool
from wearfair.fairness.layout import Grouping, Layout
from wearfair.fairness.summary import summarise
from wearfair.fairness.verdicts import by_interval
from wearfair.report.wording import conclude

LAYOUT = Layout(
    ("no", "yes"),
    (
        Grouping("site", ("a", "b", "c")),
        Grouping("pair", ("w", "x", "y", "z"), "crossed"),
        Grouping("history", ("the first rows",), "history", by_row=True),
    ),
)
GAINS = st.sampled_from([-0.2, -0.07, 0, 0, 0.07, 0.2])


@st.composite
def audits(draw):
    """The model gains or loses overall, at one site, in one crossed subgroup and on the first rows."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    people = draw(st.sampled_from([4, 12, 30, 60, 200]))
    who, first = np.repeat(np.arange(people), 30), np.tile(np.arange(30) < 6, people)
    site, pair = random.choice(3, people, p=[0.5, 0.4, 0.1]), random.integers(4, size=people)
    label = random.integers(2, size=len(who)) | (draw(st.booleans()) & (site[who] == 1))
    gain = sum(draw(GAINS) * where for where in (1, site[who] == 0, pair[who] == 0, first))
    predictions = np.stack([label ^ (random.random(len(who)) > 0.7 + lead) for lead in (gain, 0)])
    noise = draw(st.sampled_from([0, 0, 0, 0.3, 3, 100]))
    layout = replace(LAYOUT, most_rows=1) if noise else LAYOUT

    def summed(parts):
        return {name: random.normal(total, noise) for name, total in parts.total().items()}

    counts = count(layout, Rows(people, who, label, predictions, [site, pair, np.where(first, 0, -1)]))
    pooled = pool(summed(counts.tallies()))
    return summarise(layout, pooled, summed(counts.deviations(pooled)), noise=(noise, noise))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(audits())
def test_every_view_tells_the_same_story(audit):
    conclusion, overall = conclude(audit), audit.everyone.verdict
    headline, findings = conclusion.headline, " ".join(conclusion.findings)
    for row in audit.listed:
        alone = by_interval(row.change)
        assert (
            row.verdict
            in {
                "better": ("better", "possibly better", "higher recall"),
                "harmed": ("harmed", "possibly harmed"),
                "no clear change": ("no clear change",),
                "too small to tell": ("too noisy to tell" if audit.noisy else "too small to tell",),
            }[alone]
        )
        assert not (row.only_class and row.verdict == "better")
    assert not audit.everyone.judged or overall == by_interval(audit.everyone.change)

    harmed = [row for row in audit.harmed if row.kind != "everyone"]
    assert ("is worse than the baseline" in headline) == (overall == "harmed")
    assert bool(re.search("is better (than the baseline )?overall", headline)) == (overall == "better")
    assert re.findall(r"harms (\d+)", headline) == [str(len(harmed))] * bool(harmed)
    assert ("Harmed:" in findings) == bool(harmed)
    assert (conclusion.tone == "bad") == bool(audit.harmed)
    if "Every subgroup" in headline:
        assert {row.verdict for row in audit.subgroups if row.judged} == {"better"}
        assert ("large enough to judge" in headline) != all(row.judged for row in audit.subgroups)
    if "rule out any loss" in findings:
        assert not {"harmed", "possibly harmed"} & {row.verdict for row in audit.listed}
        assert all(row.change.low >= 0 for row in [audit.everyone, *audit.subgroups] if row.judged)
    assert not re.search("n/a|None", headline + findings)
