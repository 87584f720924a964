"""What the federation lets out, and how long it waits."""

from dataclasses import replace

import numpy as np
import pytest
from probes import Labels

from wearfair.sums.federation import NoSum
from wearfair.sums.journal import Journal
from wearfair.sums.task import Protection
from wearfair.tasks import TASKS

SURVEY = Labels(size=3)
CELLS = replace(SURVEY, gated=True)
ROUND = replace(SURVEY, protection=Protection.UPDATE, gap=1 / 24)


def counts(people):
    return np.random.default_rng(0).integers(1, 40, (people, 3))


def in_shifts(node, hour):
    """Each is online for six hours a day, in one of four shifts."""
    return node % 4 != hour // 6 % 4


def after_a_day(grid, **options):
    """A federation that has seen everyone come by."""
    federation = grid.federation(hours=24, **options)
    for _ in range(48):
        federation.roster.look()
        grid.clock.sleep(grid.clock.tick)
    return federation


def test_the_docs_say_what_every_task_reveals(request):
    page = (request.config.rootpath / "docs" / "privacy.md").read_text(encoding="utf-8")
    ours = [name for name, kind in TASKS.items() if kind.__module__.startswith("wearfair")]
    assert [name for name in ours if f"`{name}`" not in page] == []


def test_four_participants_make_no_sum(network):
    grid = network(counts(5))
    grid.silent = {1}
    with pytest.raises(NoSum, match="a sum needs 5"):
        grid.federation().sum(SURVEY)


def test_a_cell_of_four_stays_masked_and_is_counted_on_those_who_answered(network):
    own = counts(20)
    own[5:, 1], own[9:, 2] = 0, 0
    grid = network(own)
    grid.silent = {1}
    total = grid.federation(seed=0).sum(CELLS)
    assert total.cells.tolist() == [True, False, True]
    assert total.values.tolist() == (own[1:].sum(0) * [1, 0, 1]).tolist()


def test_a_fixed_figure_is_asked_for_once_even_by_two_at_a_time(network):
    grid = network(counts(12))
    grid.away = in_shifts
    federation = after_a_day(grid)
    first, second = federation.together(*[lambda: federation.sum(SURVEY)] * 2)
    assert first.values.tolist() == second.values.tolist() == federation.sum(SURVEY).values.tolist()
    assert len(grid.questions) == 1


def test_a_damaged_entry_of_the_journal_is_asked_for_again(network, tmp_path):
    grid = network(counts(6))
    grid.federation(journal=Journal(tmp_path)).sum(SURVEY)
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:20])
    assert grid.federation(journal=Journal(tmp_path)).sum(SURVEY).values.tolist() == counts(6).sum(0).tolist()


def test_when_everyone_is_online_nothing_waits_for_the_clock(network):
    grid = network(counts(12))
    federation = grid.federation(hours=24)
    assert [federation.sum(task.again()).participants for task in (SURVEY, CELLS, ROUND, ROUND)] == [12] * 4
    assert grid.hour == 0


def test_a_survey_hears_those_who_are_never_online_together(network):
    grid = network(counts(8))
    grid.away = in_shifts
    assert after_a_day(grid).sum(SURVEY).values.tolist() == counts(8).sum(0).tolist()
    assert grid.hour < 24 + 2 * 24


def test_surveys_that_are_open_together_take_one_wait(network):
    grid = network(counts(40))
    grid.away = in_shifts
    federation = after_a_day(grid)
    totals = federation.together(*(lambda: federation.sum(SURVEY.again()) for _ in range(5)))
    assert [total.participants for total in totals] == [40] * 5
    assert grid.hour < 24 + 2 * 24


def test_rounds_are_spread_so_that_every_shift_is_heard_evenly(network):
    grid = network(counts(80))
    grid.away = in_shifts
    federation = after_a_day(grid, sample=10)
    assert {federation.sum(ROUND.again()).participants for _ in range(24)} == {10}
    assert grid.hour == 48
    heard = np.bincount([node for question in grid.questions for node in question.sum.counted])[1:]
    assert (heard.min(), heard.max()) == (3, 3)


def test_a_round_is_left_open_if_five_are_never_online_together(network):
    grid = network(counts(8))
    grid.away = in_shifts
    assert after_a_day(grid).sum(ROUND).participants >= 5


@pytest.mark.parametrize("leavers", [{1, 2}, {3, 7}, {4, 5}])
def test_two_leavers_stall_nothing_and_are_soon_not_waited_for(network, leavers):
    grid = network(counts(7))
    federation = after_a_day(grid)
    grid.offline = leavers
    for _ in range(2):
        assert federation.sum(SURVEY.again()).participants == 5
    began = grid.clock.sleep(grid.clock.tick) or grid.hour
    assert federation.sum(SURVEY.again()).participants == 5
    assert grid.hour == began < 24 * 5


def test_a_late_joiner_is_counted(network):
    grid = network(counts(9))
    grid.away = lambda node, hour: hour < 30 if node == 9 else node == 1 and 24 <= hour < 40
    assert after_a_day(grid).sum(SURVEY).participants == 9


@pytest.mark.parametrize("hour", [10, 19])
def test_an_open_question_outlasts_a_crash_and_its_seeds_go_when_it_closes(network, tmp_path, hour):
    grid, files = network(counts(8)), {"file": tmp_path / "roster.json"}
    grid.away = in_shifts
    federation = after_a_day(grid, journal=Journal(tmp_path / "sums"), **files)

    def crash(question):
        if grid.hour >= 24 + hour or question.state == "unmasking":
            raise SystemExit

    federation.watch = crash
    with pytest.raises(SystemExit):
        federation.sum(SURVEY)
    total = grid.federation(hours=24, journal=Journal(tmp_path / "sums"), **files).sum(SURVEY)
    assert total.values.tolist() == counts(8).sum(0).tolist()
    assert sum("masked" in reply.content for reply in grid.received) == 8
    assert [file.suffix for file in (tmp_path / "sums").iterdir()] == [".safetensors"]
