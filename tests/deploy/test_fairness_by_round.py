"""Checkpoints scored by real daemons, under masks."""

from wearfair.server.conduct import StudyRunner
from wearfair.settings import Settings
from wearfair.study.snapshot import of_study

SHORT = Settings().but(
    strategy="fedprox", network={"encoder": (8, 4), "members": 1}, training={"rounds": 4, "check_every": 2}
)


def test_they_reach_the_page_from_three_sums(site, fleet):
    site.study.training_file.write_text(SHORT.toml())
    for name, role in (("clinic", "training"), ("validators", "validation"), ("judges", "held_out")):
        site.enroll(name, 30, role)
        site.join(name)
    runner = StudyRunner(site.study, fleet)
    with runner.surveying_checkpoints(1) as observer:
        runner.train(1, observer)
    points = of_study(site.study).checkpoints
    assert [(point.round, point.participants, point.subgroups) for point in points] == [
        (2, 30, 2),
        (4, 30, 2),
    ]
    assert all(point.worst_f1.low < point.worst_f1.value <= point.worst_f1.high for point in points)
    asked = [entry["task"] for entry in site.audited("sum") if entry["role"] != "training"]
    assert asked == ["confusion", "members", "confusion", "checkpoint_tallies", "checkpoint_deviations"]
