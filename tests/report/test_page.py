import json
import shutil

import polars as pl
import pytest

from wearfair.fairness.audit import audit
from wearfair.report import write_report

sync_api = pytest.importorskip("playwright.sync_api")

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def opened(tables, run, tmp_path_factory):
    """The report in Chromium, what it asked for and complained of, and its JSON."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    folder = tmp_path_factory.mktemp("report")
    attributes = tables[1].with_columns(
        pl.col("sex").str.to_uppercase().add("_x" * 30).alias("Long_name" * 9)
    )
    write_report(audit(tables[0], attributes=attributes, calibration=tables[0]), folder, run=run)
    seen = []
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(offline=True)
        page.on("request", lambda request: seen.append(request.url.rsplit("/", 1)[-1]))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: seen.append(str(message)))
        page.goto((folder / "report.html").as_uri())
        yield page, seen, json.loads((folder / "report.json").read_text())


def test_the_page_makes_no_request_and_logs_no_error(opened):
    assert opened[1] == ["report.html"]


def test_the_verdict_comes_first_and_synthetic_data_is_called_so(opened):
    page, _, report = opened
    opening = page.inner_text("main").split("How well is each subgroup served?")[0]
    assert report["verdict"]["headline"] in opening
    assert "Synthetic data" in opening
    assert report["synthetic"]


def test_users_words_stay_text(opened, awkward):
    page = opened[0]
    assert page.locator("script, img").count() == 0
    shown = page.text_content("main")
    assert all(words in shown for words in [*awkward, "<i>site", "<b>tense</b>"])


def test_the_page_counts_the_same_people_as_the_json(opened):
    page, _, report = opened
    people = page.locator("table").first.locator("tbody tr td:first-of-type").all_inner_texts()
    sizes = [31, *(subgroup["participants"] for subgroup in report["subgroups"])]
    assert people == [str(size) if size >= 5 else "too few" for size in sizes]


def test_training_and_clusters_are_shown(opened, awkward):
    page = opened[0]
    titles = page.locator("figure:has(svg) figcaption b").all_inner_texts()
    assert {
        "Everyone",
        "sex",
        "Training loss",
        "Adapting to each cluster",
        "Prototypes on the UMAP plane",
    } <= set(titles)
    assert page.locator("details .verdict-word", has_text="refused").count() == 2
    assert page.locator(".beside tbody tr").all_inner_texts() == [
        f"0\t25%\thigh {awkward[0]}\xa0+30",
        f"1\t75%\tlow {awkward[0]}\xa0−10",
    ]


FAULTS = """() => {
  const shown = (query) => [...document.querySelectorAll(query)].filter((each) => each.checkVisibility());
  const box = (each) => each.getBoundingClientRect();
  const zoom = (each) => each.ownerSVGElement?.getScreenCTM().a ?? 1;
  const size = (each) => parseFloat(getComputedStyle(each).fontSize) * zoom(each);
  const hasText = (each) => [...each.childNodes].some((node) => node.nodeType == 3 && node.data.trim());
  const texts = (found) => found.map((each) => each.textContent);
  return {
    cut: texts(shown(".forest :is(.name, .change, .judgement), .screening td")
      .filter((cell) => box(cell).right > box(cell.closest(".scroll")).right + 1)),
    overlapping: texts(shown(".plot span + span")
      .filter((label) => box(label).left < box(label.previousSibling).right)),
    tiny: texts(shown("main *").filter((each) => hasText(each) && size(each) < 10.6)),  // 8 pt
  };
}"""


@pytest.mark.parametrize(
    ("media", "width"), [("screen", 390), ("screen", 920), ("screen", 1200), ("print", 690)]
)
def test_it_fits_a_phone_a_desk_and_a_sheet_of_paper(opened, media, width):
    page = opened[0]
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(FAULTS) == {"cut": [], "overlapping": [], "tiny": []}
    assert page.evaluate("document.querySelector('details table').checkVisibility()") is (media == "print")
    page.emulate_media(media="screen")
