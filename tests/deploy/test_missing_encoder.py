"""A device without the study's encoder is named to the operator, and tells its owner what to do."""

from dataclasses import dataclass

from probes import Labels
from typer.testing import CliRunner

import wearfair.cli.study
from wearfair.client.data_files import DataFiles, Files
from wearfair.model.encoders import maker_named
from wearfair.server.conduct import StudyRunner
from wearfair.study.protocol import Problem
from wearfair.study.snapshot import of_study


@dataclass(frozen=True, kw_only=True, eq=False)
class NeedsEncoder(Labels):
    name = "needs_encoder"

    def answer(self, group):
        if group.folder.name == "cy":
            maker_named("Absent")
        return super().answer(group)


def test_the_operator_gets_a_name_and_the_owner_one_line(site, fleet, caplog):
    for name in ("ada", "bo", "cy"):
        site.enroll(name, participants=5, role="training")
        site.join(name, every=1)
    site.until(lambda: len(fleet.get_node_ids()) == 3)
    federation = StudyRunner(site.study, fleet).federation()
    for _ in range(2):
        assert federation.sum(NeedsEncoder().again()).participants == 10
    [problem] = site.until(lambda: of_study(site.study).problems)
    assert problem.startswith("cy lacks the study's encoder")
    assert caplog.text.count("--encoder FILE.py:Absent") == 1
    assert "Traceback" not in caplog.text


def test_the_problem_lasts_until_another_run(site):
    files = DataFiles(Files(site.enroll("cy").path, site.data("cy")))
    files.lack_code(1, "")
    for run, problems in [(1, {Problem.CODE_MISSING}), (None, {Problem.CODE_MISSING}), (2, set())]:
        files.answer_for(run)
        assert files.problems() == problems


def test_enroll_gives_the_whole_command(site):
    def enroll(name):
        words = ["enroll", str(site.study.path), name, "--out", str(site.folder / name)]
        return CliRunner().invoke(wearfair.cli.app, words).output

    assert enroll("ada").endswith("--data SAMPLES\n")
    site.study.training_file.write_text('[network]\nencoder = "Cnn"\n')
    assert enroll("bo").endswith("--data SAMPLES --encoder FILE.py:Cnn\n")
