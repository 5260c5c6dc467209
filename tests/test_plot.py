"""`lmssn plot`, in a browser that has no network."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import lmssn

NAME = "</script><script>alert(1)</script>"


def test_a_million_rows_can_be_zoomed_offline(tmp_path):
    time = np.arange(1_000_000) / 100
    time[600_000:] += 500
    nox = 300 + 100 * np.sin(time / 50)
    nox[[1234, 777_777]] = 65535, 555
    nox[300_000:310_000] = np.nan
    out = tmp_path / "run.html"
    plot = lmssn.plot(pd.DataFrame({"time": time, "nox [ppm]": nox, NAME: np.cos(time)}), out=out)
    assert "65535 in row 1235" in plot.remarks[0]
    assert out.stat().st_size < 3e6

    browser = shutil.which(os.environ.get("LMSSN_BROWSER", "chromium"))
    if not browser:
        pytest.skip("neither chromium nor the browser that LMSSN_BROWSER names is installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page()
        events = []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda each: events.append(getattr(each, "url", each)))
        page.goto(out.as_uri())
        page.wait_for_function("() => window.Bokeh?.documents[0]?.is_idle")
        captions = page.locator("figcaption").all_inner_texts()
        assert all(word in captions[0] for word in ("nox [ppm]", "missing", "suspect"))
        assert NAME in captions[1]
        charts = "Bokeh.documents[0].roots()"
        assert 555 <= page.evaluate(f"() => {charts}[0].y_range.end") < 600  # the peak is there, and the code is not
        box = page.locator("figure").first.bounding_box()
        page.mouse.move(box["x"] + 300, box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 150, steps=4)
        page.mouse.up()
        assert page.evaluate(f"() => {charts}[1].x_range.end - {charts}[1].x_range.start") < 2000
        assert events == [out.as_uri()]
