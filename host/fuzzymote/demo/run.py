"""Runs every stage on the bundled recording: collect, label, tune, train, push and report."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import pairwise
from pathlib import Path

from fuzzymote.demo import data
from fuzzymote.deploy.models import push_model
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically
from fuzzymote.learn.dataset import load_dataset
from fuzzymote.learn.training import train
from fuzzymote.report.page import write_report
from fuzzymote.simulate.metrics import RunMetrics
from fuzzymote.simulate.run import simulate_site
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.create import InitOptions
from fuzzymote.site.frames import readings_frame
from fuzzymote.site.from_recording import create_site_from_recording
from fuzzymote.site.labels import Label, add_labels
from fuzzymote.site.store import Store
from fuzzymote.tables.recording import read_recording, read_stations
from fuzzymote.tune.settings import TuneSettings
from fuzzymote.tune.tuning import tune

_FIRST_DAY = datetime(2022, 9, 1)
_DAY_COUNT = 16
_TRAINING_DAY_COUNT = 3
_INPUTS = ("temperature", "humidity", "wind")
# The hour on the local clock at which each class starts.
_CLASS_BY_START_HOUR = {8: "morning", 14: "afternoon", 20: "night"}
_QUICK_SEARCH = TuneSettings(selection="cfs", max_features=8, particles=6, iterations=3)
_NOTES = (
    "Real readings from 28 weather stations of the VLINDER network (Ghent University), 1 to 15 September "
    "2022, as published in MetObs-toolkit under the MIT licence, replayed through a simulated network.\n\n"
    "The classes are an exercise: telling the time of day from temperature, humidity and wind alone. The "
    "labels come from the clock (morning from 08:00, afternoon from 14:00, night from 20:00), which the "
    f"rules never see. They were learned from the first {_TRAINING_DAY_COUNT} days.\n"
)


@dataclass(frozen=True)
class DemoResult:
    """The results of the demo. Field names are keys of `demo --json`."""

    findings: list[str]
    run: RunMetrics
    rules: int
    rules_before_merge: int
    accuracy: float  # of the classes that the nodes reported, on the days that are not in the training data
    majority_accuracy: float
    report: Path


def run_demo(site_directory: Path, log: Callable[[str], None]) -> DemoResult:
    """Run the demo as a site in `site_directory`, and pass the description of each stage to `log`."""
    site = _open_demo_site(site_directory)
    log(
        f"Collecting {_TRAINING_DAY_COUNT} days from 28 real weather stations, "
        "and labelling them by the clock"
    )
    simulate_site(site, duration_s=_TRAINING_DAY_COUNT * 86400)
    with Store(site) as store:
        if not store.get_labels():
            add_labels(store, _build_labels(site))
    dataset = load_dataset(site_directory, columns=_INPUTS)

    log("Searching for the sub-windows and features that tell the classes apart")
    plan = tune(dataset, _QUICK_SEARCH).plan
    plan.save(site_directory / "demo-plan.json")
    log("Learning rules for each of the 3 heads, merging them, and pushing them to the nodes")
    model = train(dataset, plan=plan, score=False).model
    model.save(site_directory / "demo-model.json")
    with Store(site) as store:
        push_model(site, store, model, "time of day")

    log("Running the network for all 15 days")
    metrics = simulate_site(site)
    log("Writing the report")
    with Store(site) as store:
        findings = write_report(site, store, site_directory / "report.html")
        assert dataset.times is not None
        test_readings = readings_frame(site, store, site.to_site_time(dataset.times.max()) + 1)
    return DemoResult(
        findings=findings,
        run=RunMetrics(
            metrics.readings_taken, metrics.readings_counted, metrics.readings_stored, metrics.radio_wakeups
        ),
        rules=model.rule_count,
        rules_before_merge=model.system.rules_before_merge,
        accuracy=float((test_readings["predicted"] == test_readings["label"]).mean()),
        majority_accuracy=float(test_readings["label"].value_counts(normalize=True).max()),
        report=site_directory / "report.html",
    )


def _open_demo_site(site_directory: Path) -> Site:
    """Create the site, or reuse that of an earlier demo with any edits. Reject any other content."""
    notes_path = site_directory / "NOTES.txt"
    if (
        (site_directory / "site.toml").is_file()
        and (site_directory / "NOTICE.md").is_file()
        and notes_path.is_file()
    ):
        return load_site(site_directory)
    for name in ("NOTES.txt", "NOTICE.md", "report.html", "demo-plan.json", "demo-model.json"):
        if (site_directory / name).exists():
            raise FuzzymoteError(f"{site_directory} already has a {name}; give --out a new directory")
    options = InitOptions(
        head_count=3,
        forward_readings=True,
        timezone=data.ZONE,
        name="Weather in Flanders",
        wind_height=data.WIND_HEIGHT_M,
    )
    create_site_from_recording(
        site_directory, read_recording(data.RECORDING), read_stations(data.STATIONS), options
    )
    for path, text in (
        (notes_path, _NOTES),
        (site_directory / "NOTICE.md", data.NOTICE.read_text(encoding="utf-8")),
    ):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return load_site(site_directory)


def _build_labels(site: Site) -> list[Label]:
    starts = [
        (site.to_site_time(datetime.combine(_FIRST_DAY + timedelta(days=day), time(hour), site.zone)), name)
        for day in range(-1, _DAY_COUNT)
        for hour, name in _CLASS_BY_START_HOUR.items()
    ]
    node_ids = [device.id for device in site.devices.values() if device.role == "node"]
    return [
        Label(node_id, name, start, end)
        for (start, name), (end, _) in pairwise(starts)
        for node_id in node_ids
    ]
