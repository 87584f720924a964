"""Once a run is over the kit keeps none of its rows, and still answers it from no others."""

import numpy as np
import pytest
from probes import Labels

from wearfair.client.data_files import DataFiles, Files
from wearfair.server.conduct import StudyRunner
from wearfair.sums.budget import Share
from wearfair.sums.masks import Refusal

HEADER = "participant,label,time,pulse,steps\n"
ROWS = ["clinic-1,calm,2024-03-02,0.1234567890123457,\n", "clinic-0,,2024-03-05,2,3\n"]
LATER = "clinic-1,tense,2024-03-06,4,5\n"


def kept(kit):
    return [file.name for file in kit.run_rows.glob("*/*")]


@pytest.fixture
def restart(site):
    kit = site.enroll("clinic", 2, "validation")
    site.data("clinic").write_text(HEADER + "".join(ROWS))

    def start(run=1):
        held = DataFiles(Files(kit.path, site.data("clinic"), site.folder / "clinic-attributes.csv"))
        held.answer_for(run, fix=True)
        return held

    return start


def test_a_repeated_task_finds_the_same_rows_among_those_appended_since(site, restart):
    held = restart()
    before = held.node()
    held.forget(1)
    site.data("clinic").write_text(HEADER + "".join([*ROWS, LATER]))
    after = restart().node()
    for part in ("x", "y", "owner", "order"):
        np.testing.assert_array_equal(getattr(after.samples, part), getattr(before.samples, part))
    assert after.attributes.equals(before.attributes)
    assert kept(held.kit) == ["fingerprint"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("clinic.csv", HEADER + ROWS[1] + LATER),
        ("clinic.csv", HEADER + ROWS[0] + ROWS[1].replace(",,", ",calm,")),
        ("clinic.csv", ""),
        ("clinic-attributes.csv", "participant,sex\nclinic-0,m\nclinic-1,m\n"),
    ],
)
def test_a_repeated_task_is_refused_once_its_rows_have_changed(site, restart, file, text):
    held = restart()
    held.node()
    held.forget(1)
    (site.folder / file).write_text(text)
    with pytest.raises(Refusal, match="no longer has"):
        restart().node()
    site.data("clinic").write_text(HEADER + LATER)
    assert restart(2).node().samples.x.tolist() == [[4, 5]]


def test_a_damaged_copy_goes_too_but_not_that_of_a_later_run(restart):
    held = restart(2)
    held.forget(1)
    [copy] = held.kit.run_rows.glob("*/samples.*")
    copy.write_bytes(copy.read_bytes()[:100])
    held.forget(3)
    assert kept(held.kit) == ["fingerprint"]
    with pytest.raises(Refusal, match="no longer has"):
        held.node()


def test_monitoring_ends_a_daemon_s_copy(site, fleet):
    kit = site.enroll("clinic", 5, "validation")
    site.join("clinic")
    site.until(fleet.get_node_ids)
    runner = StudyRunner(site.study, fleet)
    runner.grid.run_number = 1
    runner.federation().sum(Labels(role="validation", spends=Share("decisions", 0.01)))
    assert "samples.arrow" in kept(kit)
    runner.federation().sum(Labels(role="validation", spends=Share("monitoring", 0.01)))
    assert kept(kit) == ["fingerprint"]
