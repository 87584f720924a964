"""What the tests of a served page share."""

import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from wearfair.events import EventLog, Fairness, Figure
from wearfair.study.status import Status


def at(url, route):
    return url.replace("?", f"{route}?")


def bare(url, route=""):
    """Without the token."""
    return url.partition("?")[0] + route


def set_status(study, **fields):
    study.status_file.write_text(
        Status(**{"updated": time.time() + 600, "run": 1} | fields).model_dump_json()
    )


def keep_checkpoint(study, run, worst_group):
    """As a server leaves it."""
    score, gain = Figure(value=0.6, low=0.5, high=0.7), Figure(value=0.02, low=-0.01, high=0.05)
    figures = dict.fromkeys(["worst_f1", "baseline_worst_f1"], score)
    figures |= dict.fromkeys(["benefit", "harm_avoidance", "equity"], gain)
    sizes = {"round": 20, "kept": False, "participants": 30, "subgroups": 4}
    point = Fairness(stage="pretraining", worst_group=worst_group, **sizes, **figures)
    EventLog(study.run_folder(run) / "fairness.jsonl")(point)


def scrape(url):
    families = text_string_to_metric_families(httpx.get(bare(url, "metrics")).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
