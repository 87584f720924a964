import json
import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from typer.testing import CliRunner

from wearfair.cli import app
from wearfair.cli.explain import explain as command
from wearfair.data.samples import read_samples
from wearfair.errors import UserError
from wearfair.model.landscape import Surface
from wearfair.model.model import Model
from wearfair.model.router import Router
from wearfair.report.explanation import explain
from wearfair.simulation.run import simulate

QUICK = {
    "strategy": "fedavg",
    "folds": 1,
    "network": {"encoder": [5, 3], "members": 1},
    "training": {"rounds": 20},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run on 20 of 24 people, whose label follows their pulse."""
    folder, random = tmp_path_factory.mktemp("explain"), np.random.default_rng(0)
    pulse, noise = random.normal(70, 10, (2, 1440))
    rows = {
        "participant": np.arange(1440) // 60,
        "label": np.where(pulse > 70, "tense", "calm"),
        "<i>pulse": pulse,
        "noise": noise,
    }
    pl.DataFrame(rows).write_csv(folder / "samples.csv")
    simulate(folder / "samples.csv", num_clients=20, config=QUICK, out=folder / "run")
    return folder


@pytest.fixture(scope="module")
def clustered(folder):
    """The run's network as a pretrained model, with a frozen layer and two clusters whose heads differ."""
    plain, generator = Model.load(folder / "run"), torch.Generator().manual_seed(0)
    trunk = replace(plain.trunk, pretrained=plain.heads[0], frozen=1)
    inputs = torch.randn(200, trunk.inputs.width, generator=generator)
    descriptors = trunk.output(inputs).descriptors.double()
    prototypes = torch.tensor([[-1.0], [1.0]]).double() * torch.eye(descriptors.shape[1])[-2]
    router = Router(descriptors.mean(0), descriptors.std(0) + 1e-6, prototypes, torch.arange(2))
    heads = plain.heads[..., -trunk.head.size :] + 0.1 * torch.randn(
        2, 1, trunk.head.size, generator=generator
    )
    return Model(plain.manifest, replace(trunk, router=router), heads), inputs


def test_the_landscape_is_centred_on_the_models_own_loss_and_curves_as_its_hessian(clustered):
    model, inputs = clustered
    labels = torch.arange(200) % 2
    frozen = model.trunk.pretrained[:1, : -model.trunk.head.size].expand(2, -1)
    weights = torch.cat([frozen, model.heads[:, 0]], 1)
    surface = Surface(model.trunk.network, weights, inputs, labels, model.forward(inputs)[1])
    still = torch.zeros(surface.network.size)

    def loss(move):
        return surface.loss(move[None, None])[0]

    probabilities, cluster = model.forward(inputs)
    assert set(cluster.tolist()) == {0, 1}
    assert float(loss(still)) == pytest.approx(
        float(-probabilities[range(200), labels].log().mean()), rel=1e-4
    )
    hessian = torch.autograd.functional.hessian(loss, still)
    assert surface.top_eigenvalue() == pytest.approx(float(torch.linalg.eigvalsh(hessian)[-1]), rel=1e-3)
    assert float(surface.by_row()[0].mean()) == pytest.approx(float(hessian.trace()), rel=1e-3)


def test_each_model_and_cluster_is_explained(folder, clustered):
    found = explain(clustered[0], Model.load(folder / "run/baseline"), read_samples(folder / "samples.csv"))
    assert list(found.landscapes) == ["baseline", "pretrained model", "final model"]
    assert list(found.rules) == [*found.landscapes, "cluster 0", "cluster 1"]
    assert all(len(shape.trace_by_cluster) == 2 and shape.rise > 0 for shape in found.landscapes.values())


def test_the_docs_command_finds_the_runs_rows_and_the_feature_that_decides(folder, request, monkeypatch):
    page = (request.config.rootpath / "docs/audit.md").read_text(encoding="utf-8")
    monkeypatch.chdir(folder)
    words = re.search(r"^wearfair (explain .*)", page, re.M)[1].split()
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    found = json.loads((folder / "run/explain.json").read_text())
    assert (found["participants"], found["rows"]) == (20, 1200)
    assert found["rules"]["final model"]["rules"][0]["conditions"][0].startswith("<i>pulse")
    assert found["rules"]["final model"]["fidelity"] > 0.85
    pulse, noise = found["importance"]["final model"]["features"]
    assert (pulse["feature"], noise["feature"]) == ("<i>pulse", "noise")
    assert pulse["fall"]["low"] > 0.3 > 0.05 > noise["fall"]["high"]
    assert pl.read_csv(folder / "run/explain_importance.csv")["value"][0] == pulse["fall"]["value"]
    assert "<i>pulse" not in (folder / "run/explain.html").read_text()
    assert "sketch" not in (folder / "run/report.html").read_text()


def test_the_page_fits_a_phone(folder):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    command(folder / "run")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 900})
        page.goto((folder / "run/explain.html").as_uri())
        assert page.locator("tbody th").first.inner_text() == "<i>pulse"
        hidden = "(all) => all.map((each) => each.scrollWidth - each.clientWidth)"
        assert set(page.eval_on_selector_all("html, .scroll", hidden)) == {0}


def test_the_report_links_to_rules_and_says_when_they_are_a_sketch(folder, monkeypatch):
    monkeypatch.setattr("wearfair.report.rules.FAITHFUL", 1.1)
    command(folder / "run")
    report = (folder / "run/report.html").read_text()
    assert '<a href="explain.html">Read the explanation</a>. The rules are only a sketch' in report


def test_rows_that_changed_or_moved_are_asked_for(folder, tmp_path):
    run, moved = shutil.copytree(folder / "run", tmp_path / "run"), tmp_path / "moved.csv"
    provenance = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(provenance | {"data": str(moved)}))
    with pytest.raises(UserError, match="which is gone"):
        command(run)
    pl.read_csv(folder / "samples.csv")[::2].write_csv(moved)
    with pytest.raises(UserError, match="have changed since this run"):
        command(run)
    command(run, data=moved)
    assert json.loads((run / "explain.json").read_text())["rows"] == 720


def test_a_synthetic_run_is_explained_and_called_so(tmp_path, capsys):
    simulate(num_clients=15, seed=3, config=QUICK | {"training": {"rounds": 2}}, out=tmp_path / "run")
    command(tmp_path / "run")
    assert "synthetic" in capsys.readouterr().out
    assert "Synthetic data" in (tmp_path / "run/explain.html").read_text()
