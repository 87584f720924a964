"""What the tests of a served page share."""

import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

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


def scrape(url):
    families = text_string_to_metric_families(httpx.get(bare(url, "metrics")).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
