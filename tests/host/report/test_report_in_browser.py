import numpy as np
import pytest

from fuzzymote.deploy.models import push_model
from fuzzymote.learn.model import Model
from fuzzymote.learn.sentences import describe
from fuzzymote.publish.mqtt_messages import build_messages
from fuzzymote.report.page import write_report
from fuzzymote.site.store import Store
from tests.host.report.helpers import (
    METACHARACTER_NAME,
    create_site,
    generate_weather,
    read_view,
    simulate_replay,
)

# Returns the RGBA colour of the interpolated field below a station's marker.
FIELD_COLOUR_SCRIPT = """(station) => {
  const canvas = document.querySelector("#map canvas");
  const markers = [...document.querySelectorAll(".marker")];
  const marker = markers.find((candidate) => candidate.textContent.startsWith(station + ":"));
  const { cx, cy } = marker.querySelector("circle");
  const [x, y] = [cx, cy].map((length) => length.baseVal.value / CELL_SIZE_PX);
  return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
}"""
CORNER_ALPHA_SCRIPT = (
    "document.querySelector('#map canvas').getContext('2d').getImageData(0, 0, 1, 1).data[3]"
)


def open_report(page, site):
    """Open the report of `site` in `page`, draw every layer, and check for requests and invalid values."""
    path, requested_urls = site.directory / "report.html", []
    with Store(site) as store:
        write_report(site, store, path)
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())
    page.locator("#layers input").evaluate_all("inputs => inputs.reverse().forEach((input) => input.click())")
    assert requested_urls == [path.as_uri()]
    assert not page.locator("[d*=NaN], [d*=null], [d*=Infinity], [cx=NaN]").count()
    assert not any(word in page.inner_text("body") for word in ("NaN", "undefined", "null", "None"))


def test_map_is_coloured_only_by_valid_stations(page, faulty_site):
    open_report(page, faulty_site)
    assert "Simulated" in page.inner_text("h1")
    for layer_title in ("Clusters", "Fire danger", "temperature"):
        page.locator("#layers").get_by_text(layer_title).click()
        valid_chroma, *faulty_chromas = (
            np.ptp(page.evaluate(FIELD_COLOUR_SCRIPT, station)[:3]) for station in "abc"
        )
        assert valid_chroma > 20
        assert faulty_chromas == [0, 0]
    assert "frozen" in page.inner_text("#legend")
    assert "stale" in page.inner_text("#legend")
    assert page.evaluate(CORNER_ALPHA_SCRIPT) == 0


def test_controls_respond_to_keyboard(page, faulty_site):
    open_report(page, faulty_site)
    page.focus("#play")
    page.keyboard.press("Enter")
    page.wait_for_selector("#step-label:has-text('1 Jul 2024')")
    page.keyboard.press("Enter")
    assert page.inner_text("#play") == "Play"
    for key in ("Tab", "Home", *["ArrowRight"] * 14):
        page.keyboard.press(key)
    assert page.inner_text("#step-label") == "1 Jul 2024, 14:00–15:00 UTC"
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert page.get_attribute("#map svg", "aria-label").startswith("Map of temperature")
    for key in ("Tab", "Enter", "Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    expected_mean = generate_weather().query("station == 'b'")["temperature"].iloc[56:60].mean()
    assert f"{expected_mean:.1f} °C" in page.inner_text("#station-summary")


def test_page_fits_narrow_viewport(page, faulty_site):
    page.set_viewport_size({"width": 360, "height": 700})
    open_report(page, faulty_site)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("#map").bounding_box()["width"] > 320


def test_page_escapes_names_notes_and_rules(page, tmp_path, fuzzymote):
    frame = generate_weather([METACHARACTER_NAME, "b"], day_count=1).rename(
        columns={"temperature": "<i>t</i>"}
    )
    frame.assign(kind=np.where(frame["<i>t</i>"] > 20, "<u>warm</u>", "cool")).to_csv(tmp_path / "all.csv")
    flags = ("--label", "kind", "--columns", "<i>t</i>", "--max-rules", 2, "-o", tmp_path / "model.json")
    assert fuzzymote("train", tmp_path / "all.csv", *flags).code == 0
    model = Model.load(tmp_path / "model.json")

    def deploy_model(site):
        with Store(site) as store:
            push_model(site, store, model, "<s>model</s>")

    channels = {"<i>t</i>": {"range": [0, 40], "step": 0.1, "unit": "<em>"}}
    site = simulate_replay(
        tmp_path / "site", frame, channels, prepare_site=deploy_model, name=METACHARACTER_NAME
    )
    (site.directory / "NOTES.txt").write_text("Credit: <em>someone</em>.\n\nLabels are made up.")
    open_report(page, site)
    assert not page.locator("img, i, u, s, em").count()
    assert METACHARACTER_NAME in page.inner_text("h1")
    assert page.inner_text("#about").split("\n\n") == [
        "About this data",
        "Credit: <em>someone</em>.",
        "Labels are made up.",
    ]
    assert all(rule.sentence in page.text_content("#rules") for rule in describe(model))
    assert "<u>warm</u>" in page.inner_text("#class-chart")
    assert "Fire" not in page.inner_text("body")
    assert build_messages(read_view(site), "site")["site/b/class"] == b"cool"


@pytest.mark.parametrize(("stations", "position_unit"), [("a", "degrees"), ("abc", "metres"), ("abc", None)])
def test_page_shows_every_station_as_marker_or_tile(page, tmp_path, stations, position_unit):
    open_report(
        page, simulate_replay(tmp_path, generate_weather(stations, day_count=1), position_unit=position_unit)
    )
    assert page.locator(".marker" if position_unit else "#tiles button").count() == len(stations)
    assert page.locator("#map").is_visible() == bool(position_unit)
    assert page.locator("#station-charts figure").count() == 4


def test_page_reports_no_readings_when_site_is_empty(page, tmp_path):
    open_report(page, create_site(tmp_path, {"a": {}, "b": {}}))
    assert page.inner_text("#headline") == "No readings yet from this site's 2 stations."
    assert page.inner_text("#devices").count("never") == 2
    assert not page.locator("#play").is_visible()
