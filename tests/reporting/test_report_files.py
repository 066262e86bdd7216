import csv
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from chips import on, tiny_chip
from fpga_runs import with_data
from integer_networks import random_input, siamese

import neurosar

HOSTILE = r"=1+1 <img src=x onerror=alert(1)> \input{x} $a_b$ | [l](x) & 5% 船"


@pytest.fixture(scope="module")
def runs():
    network = on(tiny_chip(), siamese(2))
    spikes, classes = random_input(network, 6, 12), network[network.output].size
    run = neurosar.simulate(network, spikes, labels=np.arange(12) % 3)
    named = replace(
        run, classes=(HOSTILE, *map(str, range(1, classes))), data=HOSTILE, synthetic=True
    )
    return {HOSTILE: named, "unmapped": neurosar.simulate(siamese(2), spikes[:, :1])}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, report, path, width=1280):
    report.save(path)
    page, troubles = browser.new_page(viewport={"width": width, "height": 720}, offline=True), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", path.as_uri())) or troubles.append(request.url)
        ),
    )
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.goto(path.as_uri())
    assert troubles == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.slow
def test_the_first_screen_answers_and_the_page_prints(browser, runs, tmp_path):
    report = neurosar.report(runs[HOSTILE])
    page = opened(browser, report, tmp_path / "report.html")
    cards = page.locator(".answer").all()
    assert [card.locator("h2").inner_text() for card in cards] == [
        "Does it fit?",
        "How accurate?",
        "How much energy?",
        "How fast?",
    ]
    assert all(card.bounding_box()["y"] + card.bounding_box()["height"] < 720 for card in cards)
    fit, accuracy, energy, _ = (card.locator("strong").inner_text() for card in cards)
    assert (fit, accuracy) == (
        "Yes, on 1 chip",
        f"{report.accuracy.after.accuracy:.1%}",
    )
    assert energy == f"{report.energy * 1e6:.3g} \u00b5J"
    charts = page.locator("figure").all()
    assert [chart.get_attribute("data-chart") for chart in charts] == [
        "components",
        "layers",
        "spread",
        "mesh",
        "confusion",
        "steps",
        "raster",
    ]
    assert all(chart.locator("svg").bounding_box()["height"] > 100 for chart in charts)
    assert report.mesh.bottleneck.split(",")[0] in page.locator("[data-chart=mesh]").inner_text()
    marked = (page.locator(f"[data-table=prices] tr.{x}") for x in ("assumed", "calibrated"))
    assert all(rows.count() > 5 for rows in marked)
    assert (HOSTILE in page.inner_text("body"), page.locator("img, script, a").count()) == (True, 0)
    assert "synthetic" in page.inner_text("h1")

    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.pdf(format="A4").startswith(b"%PDF")


@pytest.mark.slow
def test_several_runs_are_compared_even_on_a_phone(browser, runs, tmp_path):
    page = opened(browser, neurosar.report(runs), tmp_path / "both.html", width=400)
    assert page.locator(".compared tbody th").all_inner_texts() == [HOSTILE, "unmapped"]
    assert "unmapped: Caution (partial-energy)" in page.inner_text(".compared")
    assert page.locator("article").count() == 2


@pytest.mark.slow
def test_ten_runs_fit_a_laptops_screen(browser, runs, tmp_path):
    kinds = [replace(runs[HOSTILE], weight_bits=4), with_data(batch=32)]
    ten = {f"results/compact-on-loihi2-{number}.h5": kinds[number % 2] for number in range(10)}
    both = neurosar.report(ten, rate=10)
    page = opened(browser, both, tmp_path / "ten.html", width=1366)
    table = page.locator("[data-table=comparison]")
    box, header = table.bounding_box(), table.locator("thead th").all_inner_texts()
    assert (box["x"] + box["width"] <= 1366, box["y"] + box["height"] <= 768) == (True, True)
    rows = [row.locator("th, td").all_inner_texts() for row in table.locator("tbody tr").all()]
    snn, cnn = (dict(zip(header, row, strict=True)) for row in rows[:2])
    assert (len(rows), snn["bits"], cnn["bits"]) == (10, "4", "16")
    assert (cnn["mapping"], cnn["95% interval"]) == ("auto for latency, batch 32", "40.9% to 92.9%")
    assert "at 10 inferences a second" in table.locator("caption").inner_text()


@pytest.mark.slow
def test_charts_are_saved_as_pictures_and_keep_text_as_text(runs, tmp_path):
    name = r"_a $\frac{b$ <c>"
    both = neurosar.report({name: runs[HOSTILE], "cnn": with_data()})
    assert (both.charts, both.reports[0].charts[0]) == (("comparison", "power"), "components")
    for suffix, start in {"pdf": b"%PDF", "png": b"\x89PNG", "svg": b"<?xml"}.items():
        both.save(tmp_path / f"power.{suffix}", chart="power")
        assert (tmp_path / f"power.{suffix}").read_bytes().startswith(start)
    texts = [
        each.strip() for each in ElementTree.parse(tmp_path / "power.svg").getroot().itertext()
    ]
    assert f"1. {name}" in texts
    assert any(each.startswith("Serious findings: different-samples") for each in texts)
    for path, chart, why in [("r.pdf", "raster", "Choose from: comp"), ("r.md", "power", ".pdf")]:
        with pytest.raises(neurosar.NeurosarError, match=why):
            both.save(tmp_path / path, chart)
        assert not (tmp_path / path).exists()


@pytest.fixture(scope="module")
def deep_cnn():
    """Over 100 layers, each with a user's text in its name."""
    run = with_data(repeats=55, classes=(HOSTILE, "b", "c"))

    def renamed(layers):
        return {f"{HOSTILE}{name}": each for name, each in layers.items()}

    def schedule(old):
        return replace(old, plans=renamed(old.plans), counts=renamed(old.counts))

    return replace(
        run,
        network=HOSTILE,
        layers=renamed(run.layers),
        overflows={f"{HOSTILE}{name}": 1000 for name in run.layers},
        schedule=schedule(run.schedule),
        other_methods={"direct": schedule(run.other_methods["direct"]), "fft": HOSTILE},
    )


@pytest.mark.slow
def test_the_page_of_a_deep_cnn_beside_a_spiking_network(browser, runs, deep_cnn, tmp_path):
    both = neurosar.report({"cnn": deep_cnn, "snn": runs[HOSTILE]})
    page = opened(browser, both, tmp_path / "both.html")
    assert "different-samples" in page.inner_text(".compared .warning >> nth=0")
    assert page.locator(".compared tr.serious").first.inner_text().startswith("cnn")

    cnn = page.locator("article").first
    assert cnn.locator(".answer strong").all_inner_texts()[1] == "75.0%"
    assert "(overflow)" in cnn.locator(".warning").first.inner_text()
    checked = cnn.locator(".checked")
    assert "modelled only" in checked.inner_text()
    assert checked.bounding_box()["y"] - cnn.bounding_box()["y"] < 680
    charts = cnn.locator("figure").all()
    assert [chart.get_attribute("data-chart") for chart in charts] == [
        *("network", "components", "layers", "methods", "roofline"),
        *("timeline", "timeline", "confusion"),
    ]
    assert all(100 < chart.locator("svg").bounding_box()["height"] < 800 for chart in charts)
    # The convolutions and the total. The sums and the mean are fused.
    assert cnn.locator("[data-table=cycles] tbody tr").count() == 1 + 55 + 1 + 1
    assert cnn.bounding_box()["height"] < 14_000
    assert (HOSTILE in cnn.inner_text(), page.locator("img, script, a").count()) == (True, 0)

    page.set_viewport_size({"width": 400, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert cnn.locator(".long").first.bounding_box()["height"] > 1000


def test_a_notebook_shows_the_answers_and_warnings_and_keeps_text_as_text(runs):
    several = neurosar.report(runs)
    first, unmapped = (each._repr_html_() for each in several.reports)
    assert "How much energy?" in first
    assert "partial-energy" in unmapped
    assert "unmapped: Caution (partial-energy)" in several._repr_html_()
    for shown in (first, several._repr_html_()):
        assert "&lt;img" in shown
        assert "<img" not in shown
        assert "<style" not in shown


def test_every_format_has_a_cnns_figures(deep_cnn, tmp_path):
    report = neurosar.report(deep_cnn)
    for suffix in ("json", "csv", "md", "tex"):
        report.save(tmp_path / f"r.{suffix}")
    texts = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert json.loads(texts[".json"])["runs"][0]["cycles"] == deep_cnn.cycles
    rows = list(csv.reader(texts[".csv"].splitlines()))
    assert ["", "dram", f"'{HOSTILE}second", "activations written", "576", ""] in rows
    assert sum(row[1] == "layer stages" for row in rows) > 1500
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert f"| cycles of a batch | {deep_cnn.cycles:,} |" in texts[".md"]
    assert rf"cycles of a batch & {deep_cnn.cycles:,} \\" in texts[".tex"]
    assert r"\input{x}" not in texts[".tex"]


@pytest.mark.slow
def test_every_format_has_the_same_figures_and_keeps_text_as_text(runs, tmp_path):
    both = neurosar.report(runs)
    for suffix in ("json", "csv", "md", "tex"):
        both.save(tmp_path / f"r.{suffix}")
    texts = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    report = both.reports[0]
    assert json.loads(texts[".json"])["runs"][0]["latency"] == report.latency
    rows = list(csv.reader(texts[".csv"].splitlines()))
    assert [f"'{HOSTILE}", "summary", "energy", "value", repr(report.energy), "J"] in rows
    assert not any(cell.startswith("=") for row in rows for cell in row)
    microjoules = f"{report.energy * 1e6:.3g}"
    assert f"| energy | {microjoules} uJ |" in texts[".md"]
    assert r"\<img src=x onerror=alert(1)\> \\input{x} \$a\_b\$ \| \[l\](x)" in texts[".md"]
    assert rf"energy & {microjoules} \textmu{{}}J \\" in texts[".tex"]
    assert r"\textbackslash{}input\{x\} \$a\_b\$ \textbar{} {[}l](x) \& 5\%" in texts[".tex"]
    with pytest.raises(neurosar.NeurosarError, match=r"saved as \.html"):
        both.save(tmp_path / "r.jpg")
