"""The report, in a real browser."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import lmssn
from lmssn import InputError
from plants import heater
from test_analysis import RUNAWAY

SCRIPT = "<script>alert($1$)</script>"


@pytest.fixture(scope="module")
def page():
    if not (browser := shutil.which(os.environ.get("LMSSN_BROWSER", "chromium"))):
        pytest.skip("neither chromium nor the browser that LMSSN_BROWSER names is installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=browser).new_page(viewport={"width": 1280, "height": 720})


def test_a_million_samples_in_the_browser(fitted, page, tmp_path):
    model = replace(fitted, inputs=(replace(fitted.inputs[0], name=SCRIPT, column="power"), fitted.inputs[1]))
    lmssn.export(model, out=tmp_path / "c", dtype="int16")
    out = tmp_path / "report.html"
    result = lmssn.report(model, heater(1_000_000, seed=2), out=out, export=tmp_path / "c", target=["rv32"], warmup=50)
    assert result.verdict.level == "good"
    assert out.stat().st_size < 5e6

    events = []
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, lambda each: events.append(getattr(each, "url", each)))
    page.goto(out.as_uri())
    assert events == [out.as_uri()]
    assert page.locator("script").count() == 0
    assert page.get_by_role("cell", name=SCRIPT).count() == 2
    assert page.locator("h2").first.inner_text() == result.verdict.headline
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 8
    assert "rv32" in page.inner_text("body")
    for media, width in (("screen", 1280), ("print", 700)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_verdict_follows_the_evidence(fitted, tmp_path):
    def verdict(model, data=None, **options):
        found = lmssn.report(model, data, out=tmp_path / "report.html", **options).verdict
        return found.level, found.findings[0].text

    assert "fitted or chosen on some of this data" in verdict(fitted, heater(6000, seed=1))[1]
    shifted = heater(1000, seed=2)
    shifted.iloc[:, -1] = np.roll(shifted.iloc[:, -1], 300)
    assert verdict(fitted, shifted)[0] == "bad"
    assert "run away" in verdict(RUNAWAY)[1]

    lmssn.export(fitted, out=tmp_path / "c")
    (tmp_path / "c/model.c").write_text((tmp_path / "c/model.c").read_text().replace("status = 0U", "status = 1U"))
    level, text = verdict(fitted, export=tmp_path / "c", target=[])
    assert (level, text[:17]) == ("bad", "C on host: failed")
    with pytest.raises(InputError, match="export of another model"):
        verdict(RUNAWAY, export=tmp_path / "c")


def test_plots_are_figures_of_the_data(fitted):
    comparison = fitted.compare([heater(300, seed=2), heater(200, seed=3)])
    figure = lmssn.plots.simulation(comparison)
    assert isinstance(figure, Figure)
    assert figure.axes[0].get_ylabel() == "temperature [°C]"
    assert figure.axes[0].lines[1].get_ydata()[::2].tolist() == np.vstack(comparison.simulated)[:, 0].tolist()
