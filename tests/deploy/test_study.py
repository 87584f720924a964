import json
import stat
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import wearfair.cli.status
import wearfair.cli.study  # noqa: F401
from wearfair.cli import app
from wearfair.client.data_files import DataFiles, Files
from wearfair.errors import UserError
from wearfair.roles import PROPORTIONS, deal
from wearfair.server.conduct import StudyRunner
from wearfair.server.serving import serving
from wearfair.settings import Settings
from wearfair.study.folder import Study
from wearfair.study.kit import Kit
from wearfair.study.status import Status

WHERE = ["--host", "study.example.org", "--port", "9092"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_init_drafts_a_schema_from_example_tables(tmp_path):
    samples, people = tmp_path / "samples.csv", tmp_path / "people.csv"
    samples.write_text("participant,label,age,pulse\na,calm,20,60\nb,tense,30,90\n")
    people.write_text("participant,sex,age\n" + "".join(f"p{n},{'fm'[n % 2]},{20 + n}\n" for n in range(7)))
    run("init", tmp_path / "study", "--like", samples, "--attributes", people, *WHERE)
    schema = Study(tmp_path / "study").schema
    assert (schema.features, schema.classes) == (("pulse",), ("calm", "tense"))
    assert [attribute.declared for attribute in schema.declared] == [
        ("f", "m", "unknown"),
        ("≤ 23", "> 23", "unknown"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.toml", '\ufefffeatures = ["x"]\nclasses = [0, 1]'),
        ("s.JSON", '{"features": ["x"], "classes": [0, 1]}'),
    ],
)
def test_init_takes_a_declared_schema(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    run("init", tmp_path / "study", "--schema", tmp_path / name, *WHERE)
    assert Study(tmp_path / "study").schema.classes == ("0", "1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('features = ["x"', "not valid TOML"),
        ('features = ["x"]', "classes: Field required"),
        ('features = ["x", "X"]\nclasses = [0, 1]', "'x' is listed twice"),
        ('features = ["age"]\nclasses = [0, 1]\nattributes.age.edges = [40]', "'age' cannot be a feature"),
        ('features = ["x"]\nclasses = [0, 1]\nattributes.age.edges = [40, 30]', "edges must rise"),
        ('features = ["x"]\nclasses = [0, 1]\nattributes.age = {}', "either levels or edges"),
    ],
)
def test_a_wrong_schema_is_explained_and_leaves_nothing(tmp_path, text, message):
    (tmp_path / "schema.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        run("init", tmp_path / "study", "--schema", tmp_path / "schema.toml", *WHERE)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("host", ["https://example.org", "example.org:443", "two words", ""])
def test_the_host_is_a_bare_name(site, host):
    with pytest.raises(UserError, match="without https"):
        Study.create(site.folder / "other", site.study.schema, host=host, port=443)


def test_nothing_is_overwritten(site):
    with pytest.raises(UserError, match="already exists"):
        Study.create(site.study.path, site.study.schema, host="::1", port=443)
    site.enroll("ada")
    with pytest.raises(UserError, match="already enrolled"):
        site.study.enroll("ada", site.folder / "again")
    with pytest.raises(UserError, match="already exists"):
        site.study.enroll("bob", site.folder / "ada")
    assert [member.name for member in site.study.members()] == ["ada"]


def test_keys_are_readable_by_their_owner_alone(site):
    kit = site.enroll("ada")
    secret = [
        file for file in site.folder.rglob("*") if file.is_file() and b"PRIVATE KEY" in file.read_bytes()
    ]
    assert sorted(secret) == sorted([kit.key_file, site.study.certificate_key])
    assert {stat.S_IMODE(file.stat().st_mode) for file in secret} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (kit.path, site.study.path)} == {0o700}


def test_enrolments_at_one_moment_are_all_kept(site):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: site.study.enroll(f"p{n}", site.folder / f"p{n}"), range(15)))
    assert site.study.seats() == {"training": 5, "validation": 5, "held_out": 5}


@given(st.integers(15, 400))
def test_every_role_has_five_and_then_its_share(count):
    dealt = Counter(deal([], count))
    assert min(dealt.values()) >= 5
    assert count < 32 or all(abs(dealt[role] - share * count) <= 1 for role, share in PROPORTIONS.items())


def test_a_revoked_seat_is_refilled_and_a_new_phone_keeps_the_role(site):
    roles = [site.enroll(f"p{n}").card.roles for n in range(15)]
    for name in ("p1", "p2"):
        run("revoke", site.study.path, name)
    assert site.study.enroll("p2", site.folder / "new phone").card.roles == roles[2]
    assert site.enroll("newcomer").card.roles == roles[1]
    with pytest.raises(UserError, match="'p1' is not enrolled"):
        site.study.revoke("p1")


def test_participants_keep_their_role_whoever_comes_or_goes(site):
    kit = site.enroll("clinic", 3)
    first = kit.roles(["m", "n"])
    later = Kit(kit.path).roles([f"a{n}" for n in range(48)] + ["n"])
    assert first.items() <= later.items()
    assert Counter(later.values()) == {"training": 32, "validation": 8, "held_out": 10}
    assert set(site.enroll("lab", 1, "held_out").roles(["x", "y", "z"]).values()) == {"held_out"}


def test_status_says_which_role_is_short_and_when_the_server_has_gone(site):
    run("enroll", site.study.path, "ada", "--out", site.folder / "ada", "--role", "validation")
    needed = {"training": 5, "validation": 5}
    status = Status(
        state="waiting", updated=time.time(), needed=needed, participants=needed | {"validation": 1}
    )
    site.study.status_file.write_text(status.model_dump_json())
    said = run("status", site.study.path, "--nodes")
    assert "validation is short by 4 (1 of 5 seen)" in said
    assert "ada" in said
    site.study.status_file.write_text(
        status.model_copy(update={"updated": time.time() - 60}).model_dump_json()
    )
    assert json.loads(run("status", site.study.path, "--json"))["state"] == "stopped"


def test_a_signal_stops_the_server_even_if_tidying_up_after_it_fails(site, fleet, monkeypatch):
    def interrupted(run, observer):
        try:
            raise KeyboardInterrupt
        finally:
            raise OSError("Bad file descriptor")

    runner = StudyRunner(site.study, fleet)
    monkeypatch.setattr(runner, "train", interrupted)
    monkeypatch.setattr(runner, "_wait_out", lambda error, pause: pytest.fail("It would have tried again."))
    with pytest.raises(KeyboardInterrupt):
        runner.conduct()


def test_a_run_begins_with_settings_edited_while_the_server_was_up(site, monkeypatch):
    def stop(job):
        raise InterruptedError(job.settings, job.federation.ledger.budget)

    monkeypatch.setattr("wearfair.server.conduct.train", stop)
    conductor, edited = StudyRunner(site.study, None), Settings.of({"privacy": {"epsilon": 4}})
    monkeypatch.setattr(conductor, "gather", lambda share: site.study.training_file.write_text(edited.toml()))
    conductor.progress.update(participants={"training": 5})
    with pytest.raises(InterruptedError) as begun:
        conductor.train(1)
    assert begun.value.args == (edited, edited.privacy.budget)


def test_a_server_that_cannot_start_says_why(site, fleet):
    with pytest.raises(UserError, match="already running"), serving(site.study):
        pass
    other = Study.create(
        site.folder / "other", site.study.schema, host="localhost", port=site.study.settings.port
    )
    with pytest.raises(UserError, match="Cannot listen"), serving(other):
        pass
    other.certificate_key.write_text("lost")
    with (
        pytest.raises(UserError, match="certificates"),
        serving(other, listen=f"127.0.0.1:{site.free_port()}"),
    ):
        pass


def test_a_studys_own_column_names_reach_its_phones(tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("who,mood,day,pulse\nada,calm,2,60\nada,tense,1,90\n")
    names = ["--participant-column", "who", "--label-column", "mood", "--time-column", "day"]
    run("init", tmp_path / "study", "--like", rows, *names, *WHERE)
    run("enroll", tmp_path / "study", "ada", "--out", tmp_path / "kit")
    samples = DataFiles(Files(tmp_path / "kit", rows)).node().samples
    assert samples.x[samples.order].tolist() == [[90], [60]]
    assert samples.y[samples.order].tolist() == [1, 0]
