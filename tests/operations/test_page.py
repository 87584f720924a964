import re
import shutil
import threading
import time
from contextlib import contextmanager

import httpx
import polars as pl
import pytest
from operations.served import at, bare, keep_checkpoint, set_status
from programs import Program

from wearfair.cli.explain import explain
from wearfair.errors import UserError
from wearfair.events import EventLog, Note, Round
from wearfair.report.links import link
from wearfair.server.page import page, page_app, serve
from wearfair.server.page_access import Token
from wearfair.server.serving import bind
from wearfair.settings import Settings
from wearfair.simulation.run import simulate
from wearfair.simulation.snapshot import watch
from wearfair.study.monitoring_rounds import ask_for_retraining
from wearfair.study.releases import Entry, Releases, RunModel

sync_api = pytest.importorskip("playwright.sync_api")

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIRST = RunModel(run=1)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@contextmanager
def opened(browser, url):
    """The page, which must be loaded only once, ask only its own server, and raise no error."""
    tab, asked, errors = browser.new_page(), [], []
    tab.on("request", lambda request: asked.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("dialog", lambda dialog: errors.append(dialog))
    tab.goto(url)
    yield tab
    tab.close()
    assert set(asked) == {url, at(url, "live.js"), at(url, "sections")}
    assert asked.count(url) == 1
    assert not errors


def shows(tab, text):
    sync_api.expect(tab.locator("main")).to_contain_text(text, timeout=60_000)


def test_the_page_follows_a_simulation_as_it_runs(browser, rows, deployment, tmp_path, monkeypatch):
    may_pass, append, out = threading.Semaphore(0), EventLog.__call__, tmp_path / "run"

    def pause_at_some_rounds(log, event):
        append(log, event)
        if isinstance(event, Round) and event.round == 6:
            may_pass.acquire(timeout=120)

    monkeypatch.setattr(EventLog, "__call__", pause_at_some_rounds)
    config = {"training": {"rounds": 10}, "flare": {"most_clusters": 1, "adaptation_rounds": 5}}
    options = {"roles": deployment.roles, "attributes": deployment.attributes, "config": config, "out": out}
    run = threading.Thread(target=simulate, args=[rows], kwargs=options, daemon=True)
    run.start()
    while run.is_alive() and not (out / "events.jsonl").exists():
        run.join(0.05)

    (said := tmp_path / "said").touch()
    server = Program("monitor", out, stdout=said)
    try:
        while "\n" not in said.read_text() and server.poll() is None:
            time.sleep(0.05)
        with opened(browser, re.search(r"http://\S+", said.read_text())[0]) as tab:
            shows(tab, "The baseline is at round 6 of 10")
            shows(tab, "Checkpoints are scored once")
            marks = tab.locator(".made").count()
            may_pass.release()
            shows(tab, "The model is at round 6 of 10 of pretraining")
            shows(tab, "stage 2 of 4")
            shows(tab, "This is validation data: 30 participants in 4 subgroups")
            assert tab.locator("#checkpoints tbody th").all_inner_texts() == ["Pretraining, round 5"]
            may_pass.release(9)
            shows(tab, "The simulation has finished.")
            assert (
                tab.locator(".made").count() == (out / "events.jsonl").read_text().count('"decision"') > marks
            )
            shows(tab, "Benefit, ΔB")
            server.terminate()
            sync_api.expect(tab.locator("#lost")).to_be_visible(timeout=30_000)
            assert re.search(r"stood at \d{4}-.* UTC", tab.inner_text("#lost"))
            assert server.wait(30) == 0
    finally:
        may_pass.release(9)
        server.terminate()
    run.join()
    (out / "report.html").unlink()  # as a run that was killed a moment ago leaves its folder
    assert watch(out)().state == "silent"


def test_the_page_follows_a_study_from_waiting_to_an_alarm_and_a_rollback(
    browser, deployment, study, reach_an_alarm, trained
):
    set_status(study, state="waiting", needed={"held_out": 5}, participants={"held_out": 3})
    study.enroll(clinic := "clinic-" + "x" * 57, deployment.folder / "kit", participants=28)
    with page(study) as url, opened(browser, url) as tab:
        shows(tab, "Held-out is short by 2")
        reach_an_alarm()
        EventLog(study.events)(Note(text=(markup := "<img src=x onerror=alert(1)>")))
        for text in [
            "Inputs have drifted for everyone",
            f"wearfair retrain {study.path}",
            "On 0 of 1 node",
            clinic,
            "Run 1, release gate",
            "Released run 1's model.",
            "F1 by device",
            markup,
        ]:
            shows(tab, text)
        assert tab.locator("img").count() == 0
        assert "Fairness audit" in httpx.get(tab.evaluate("document.getElementById('report').href")).text
        for width in (1280, 390):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width

        wide = Round(stage="w" * 60, round=6, rounds=9, participants=30)
        EventLog(study.events)(wide)
        shows(tab, "6 of at most 9")
        tab.click("#alarms summary")
        tab.focus("#report")
        tab.evaluate("getSelection().selectAllChildren(document.querySelector('#now .notice p'))")
        tab.evaluate("document.getElementById('rounds').scrollLeft = 30")
        state = """[getSelection().toString(), document.activeElement.id,
            document.getElementById('rounds').scrollLeft, document.getElementById('alarms').open]"""
        before = tab.evaluate(state)
        assert all(before)
        EventLog(study.events)(wide.model_copy(update={"round": 7}))
        ask_for_retraining(study, "")
        shows(tab, "Run 2 has been asked for, and is waiting.")
        assert tab.evaluate(state) == before

        deployment.add_run(2, trained.model, trained.baseline)
        keep_checkpoint(study, 2, worst_group=markup)
        for name in ("report.json", "report.html"):
            shutil.copy(study.run_folder(1) / name, study.run_folder(2))
        Releases(study).decide(Entry(action="release", subject=RunModel(run=2), against=FIRST), FIRST)
        shows(tab, "How fair is run 2's model?")
        shows(tab, "run 1's model, no longer in use")
        Releases(study).rollback()
        shows(tab, "How fair is run 1's model?")
        shows(tab, "Run 2's report")
        shows(tab, "How fair is run 2, round by round? This run's model is not in use.")
        assert markup in tab.inner_text("#checkpoints")
        assert "+2.0\n−1.0 to +5.0" in tab.inner_text("#checkpoints").replace(" \n", "\n")
        assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_a_reports_links_lead_to_the_explanation_and_the_comparison(browser, rows, tmp_path):
    run, comparison = tmp_path / "run", tmp_path / "all & sundry"
    settings = Settings.of({"folds": 1, "training": {"rounds": 2}, "flare": {"most_clusters": 1}})
    simulate(
        rows.filter(pl.col("time") < 8),
        config=settings.but(network={"encoder": [3, 2], "members": 1}),
        out=run,
    )
    comparison.mkdir()
    (comparison / "comparison.html").write_text("<h1>A comparison</h1>")
    (run / "private.html").write_text("")
    link(run / "report.html", "comparison", comparison / "comparison.html")
    with serve(page_app(watch(run), token := Token()), bind("127.0.0.1", 0)) as root:
        url, tab = root + token.query, browser.new_page()
        assert httpx.get(at(url, "explain.html")).status_code == 404
        rows.head(100).write_csv(tmp_path / "few.csv")
        explain(run, tmp_path / "few.csv")
        tab.goto(url)
        for name, heading in [
            ("Open the full report.", "Fairness audit"),
            ("Read the explanation", "How the models decide"),
            ("The audit", "Fairness audit"),
            ("Read the comparison", "A comparison"),
        ]:
            tab.get_by_role("link", name=name).click()
            sync_api.expect(tab.locator("h1")).to_contain_text(heading)
        assert httpx.get(bare(tab.url)).status_code == 403
        assert httpx.get(at(url, "private.html")).status_code == 404
        tab.close()


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither a simulation nor a study"):
        watch(tmp_path)
