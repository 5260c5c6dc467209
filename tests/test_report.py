"""The report: its verdict, the data that it recognises, and its page in a real browser."""

import json
import os
import shutil
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import lmssn
from lmssn import CheckError, InputError
from lmssn_train.data.reader import read_records
from lmssn_train.data.records import Delivery, Role, Wanted
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.fingerprints import fingerprints, record_hash, seen_samples
from plants import heater
from test_analysis import RUNAWAY
from test_cli import command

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
    assert "not held to a specification" in result.verdict.headline
    assert out.stat().st_size < 5e6

    events = []
    for event in ("pageerror", "dialog", "request"):
        page.on(event, lambda each: events.append(getattr(each, "url", each)))
    page.on("console", lambda message: message.type in ("error", "warning") and events.append(message.text))
    page.goto(out.as_uri())
    page.locator("figure.trace canvas").first.wait_for()
    assert events == [out.as_uri()]
    assert page.get_by_role("cell", name=SCRIPT).count() == 2
    assert page.locator("h2").first.inner_text() == result.verdict.headline
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 9
    for text in ("rv32", 'dtype = "int16"', f"made by lmssn {lmssn.__version__}", "trained model", "trained on"):
        assert text in page.inner_text("body")

    axis = "Bokeh.documents[0].roots()[0].x_range"
    whole = page.evaluate(f"{axis}.end - {axis}.start")
    chart = page.locator("figure.trace").first
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 140, steps=5)
    page.mouse.up()
    page.wait_for_function(f"() => {axis}.end - {axis}.start < {whole / 4}")
    for media, width in (("screen", 1280), ("print", 700)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function(f"() => document.documentElement.scrollWidth <= {width}")


def test_the_verdict_follows_the_evidence(fitted, tmp_path):
    def verdict(model, data=None, **options):
        found = lmssn.report(model, data, out=tmp_path / "report.html", **options).verdict
        return found.level, found.findings[0].text

    assert "fitted or chosen on some of this data" in verdict(fitted, heater(6000, seed=1)[1:])[1]
    shifted = heater(1000, seed=2)
    shifted.iloc[:, -1] = np.roll(shifted.iloc[:, -1], 300)
    assert verdict(fitted, shifted)[0] == "bad"
    assert "run away" in verdict(RUNAWAY)[1]

    lmssn.export(fitted, out=tmp_path / "c")
    (tmp_path / "c/model.c").write_text((tmp_path / "c/model.c").read_text().replace("status = 0U", "status = 1U"))
    level, text = verdict(fitted, export=tmp_path / "c", target=[])
    assert level == "bad"
    assert ": failed" in text
    with pytest.raises(InputError, match="export of another model"):
        verdict(RUNAWAY, export=tmp_path / "c")


@pytest.mark.parametrize("spoilt", [{"output_range": {"temperature": (0, 20)}}, {"lsb": {"power": 4, "flow": 2}}])
def test_the_export_is_what_is_judged(fitted, tmp_path, spoilt):
    fitted.save(tmp_path / "model.json")
    heater(1000, seed=2).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(CheckError):
        lmssn.export(fitted, out=tmp_path / "c", dtype="int16", **spoilt)
    with chdir(tmp_path):
        line = "report model.json test.csv --export c --target host --warmup 50 --out report.html --json --quiet"
        result = command(line, status=1)
        exported = lmssn.evaluate("c", "test.csv", warmup=50)
    assert result["evaluation"]["nrmse"] == exported.nrmse
    assert exported.nrmse["temperature"] > 0.5
    assert result["evaluation"]["against"][0]["nrmse"]["temperature"] < 0.1


def test_a_specification_decides_the_verdict(fitted, tmp_path):
    noisy = heater(1000, seed=2, noise=6)
    loose, tight = (
        lmssn.report(fitted, noisy, out=tmp_path / "report.html", require={"temperature": {"rmse": limit}})
        for limit in (7, 5)
    )
    assert loose.evaluation.nrmse["temperature"] > 0.5
    assert (loose.passed, tight.passed) == (True, False)
    assert "misses the specification" in tight.verdict.headline
    assert loose.verdict.unchecked == ["The code that ships: --export scores and verifies it."]


def records(*frames):
    wanted = [Wanted("power", ("power",)), Wanted("temperature", ("temperature",), Role.OUTPUT)]
    return [record for frame in frames for record in read_records(frame, wanted, ReadOptions(), Delivery())]


def test_any_part_of_seen_data_is_recognised():
    seen, other = heater(20_000, seed=1), heater(20_000, seed=1, noise=0.2)
    child = {
        "training": fingerprints(records(heater(500, seed=3))),
        "parent": {"validation": fingerprints(records(seen))},
    }
    joined = pd.concat([other[:7001], seen[7001:7301].round(6), other[7301:]])
    assert sum(seen_samples(child, records(joined)).values()) == pytest.approx(300, abs=40)
    assert seen_samples(child, records(other)) == {}  # the same inputs, measured again

    inputs_alone = [replace(record, outputs=record.outputs[:, :0]) for record in records(seen)]
    assert seen_samples({"ranges": fingerprints(inputs_alone)}, records(seen[5000:9000]))

    first_version = {"training": [{"file": "a", "samples": 20_000, "sha256": record_hash(records(seen)[0])}]}
    assert seen_samples(first_version, records(seen)) == {"a": 20_000}


def test_fingerprints_stay_small_and_pass_over_what_any_recording_has():
    assert len(json.dumps(fingerprints(records(heater(1_000_000, seed=1))))) < 25_000
    random = np.random.default_rng(0)
    first, second = heater(5000, seed=1), heater(5000, seed=2)
    for frame in (first, second):
        frame.iloc[:1000, -1] = np.arange(1000) / 10
        frame.iloc[1000:2000, -1] = 20 + random.integers(2, size=1000) / 2
    assert seen_samples({"training": fingerprints(records(first))}, records(second)) == {}


def test_plots_are_figures_of_the_data(fitted):
    comparison = fitted.compare([heater(300, seed=2), heater(200, seed=3)])
    figure = lmssn.plots.simulation(comparison)
    assert isinstance(figure, Figure)
    assert figure.axes[0].get_ylabel() == "temperature [°C]"
    assert figure.axes[0].lines[1].get_ydata()[::2].tolist() == np.vstack(comparison.simulated)[:, 0].tolist()
    assert figure._repr_png_().startswith(b"\x89PNG")
