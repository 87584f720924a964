"""A run is answered from one set of rows, whatever happens to the daemon and its files."""

import numpy as np
import pytest
from probes import Labels

from wearfair.client.data_files import DataFiles, Files
from wearfair.server.conduct import StudyRunner
from wearfair.study.monitoring_rounds import monitoring_folder
from wearfair.study.protocol import Problem
from wearfair.sums.budget import Share
from wearfair.sums.journal import Journal


def test_the_difference_of_two_sums_does_not_give_a_restarted_phone_s_new_labels(site, fleet):
    site.enroll("clinic", 5, "validation")
    site.enroll("phone", 1, "validation")
    site.join("clinic")
    runner = StudyRunner(site.study, fleet)

    def start_phone():
        arguments = ["client", site.folder / "phone", "--data", site.data("phone")]
        return site.wearfair(*arguments, log="phone", imports=["probes"])  # so that it knows the task

    def count(run, folder=None, purpose="decisions"):
        site.until(lambda: len(fleet.get_node_ids()) == 2, 60)
        runner.grid.run_number = run
        federation = runner.federation(Journal(folder or site.study.run_folder(run) / "journal"))
        total = federation.sum(Labels(role="validation", spends=Share(purpose, 0.01)).again())
        assert total.participants == 6
        return total.values

    phone = start_phone()
    first = count(1)
    phone.kill()
    site.until(lambda: len(fleet.get_node_ids()) == 1)
    with site.data("phone").open("a") as rows:
        rows.write("phone-0,tense,90,80\n" * 3)
    start_phone()
    assert (count(1) - first).tolist() == [0, 0]
    assert (count(1, monitoring_folder(site.study), "monitoring") - first).tolist() == [0, 3]
    assert (count(1) - first).tolist() == [0, 0]  # as when an audit is asked for after monitoring has begun
    assert (count(2) - first).tolist() == [0, 3]
    assert [folder.name for folder in (site.folder / "phone" / "run-rows").iterdir()] == ["0002"]


@pytest.fixture
def restart(site):
    kit = site.enroll("clinic", 2, "validation")

    def start():
        held = DataFiles(Files(kit.path, site.data("clinic"), site.folder / "clinic-attributes.csv"))
        held.answer_for(1, fix=True)
        return held

    return start


def test_the_copy_is_exact_and_outlasts_the_files(site, restart):
    site.data("clinic").write_text(
        "participant,label,time,pulse,steps\n"
        "clinic-1,calm,2024-03-02,0.1234567890123457,\nclinic-0,,2024-03-05,2,3\nclinic-1,TENSE,2024-03-01,4,5\n"
    )
    read = restart().latest()
    site.data("clinic").unlink()
    (site.folder / "clinic-attributes.csv").write_text("participant,sex\nclinic-0,m\n")
    fixed = restart().node()
    for part in ("x", "y", "owner", "order"):
        np.testing.assert_array_equal(getattr(fixed.samples, part), getattr(read.samples, part))
    assert fixed.samples.time.equals(read.samples.time)
    assert fixed.attributes.equals(read.attributes)
    assert fixed.roles == read.roles


def test_a_damaged_copy_is_not_replaced_within_its_run(site, restart):
    [copy] = restart().kit.run_rows.glob("*/samples.*")
    copy.write_bytes(copy.read_bytes()[:100])
    held = restart()
    with pytest.raises(Exception):  # noqa: B017, PT011  (its kind depends on the version of polars)
        held.node()
    assert held.problems() == {Problem.KIT_UNUSABLE}
    held.answer_for(2, fix=True)
    assert (len(held.node().samples.y), held.problems()) == (80, set())
