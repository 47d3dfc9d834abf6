"""Renders the report as one self-contained HTML page."""

import functools
import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from fuzzymote.durations import format_approximate_duration
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically
from fuzzymote.fire.ratings import DISCLAIMER
from fuzzymote.plurals import format_count
from fuzzymote.report import formatting, palette, summary
from fuzzymote.report.layers import build_class_styles
from fuzzymote.report.payload import build_payload
from fuzzymote.report.survey import SiteView, survey_span
from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.store import Store
lazy from fuzzymote.learn.model import Model
lazy from fuzzymote.learn.sentences import RuleText, describe

_ASSET_DIRECTORY = Path(__file__).with_name("assets")
# In execution order.
_SCRIPT_NAMES = ("common.js", "layers.js", "map.js", "chart_elements.js", "charts.js", "page.js")
_MAX_NOTES_BYTES = 100_000
_MAX_MODEL_COUNT = 4


class _ModelSummary(NamedTuple):
    name: str
    device_count: int
    has_plan: bool
    rules: list[RuleText]


def write_report(site: Site, store: Store, path: Path, start: int = 0, end: int = END_OF_TIME) -> list[str]:
    """Write the page of `site` to `path`, and return its findings.

    The page covers the records in `store` from the site time `start` to `end`.
    """
    view = survey_span(site, store, start, end)
    page = render_page(view, store)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return summary.build_findings(view)


def render_page(view: SiteView, store: Store, is_live: bool = False) -> str:
    """Return the HTML of `view`, with the rules of the models in `store`. It polls if `is_live`."""
    site, has_data = view.site, bool(len(view.times))
    script = "\n".join(map(_read_asset, _SCRIPT_NAMES))
    # Without "<", no string in the data can close the script element that contains it.
    payload_json = msgspec.json.encode(build_payload(view)).decode().replace("<", "\\u003c")
    return _load_template().render(
        site=site,
        view=view,
        status=view.status,
        is_live=is_live,
        has_data=has_data,
        findings=summary.build_findings(view),
        latest_readings=summary.describe_latest_readings(view),
        condition_shares=summary.compute_condition_shares(view),
        active_faults=summary.group_active_faults(view),
        incidents=summary.find_incidents(view) if has_data else [],
        has_classes=has_data and not summary.sum_class_counts(view).empty,
        class_colours={style.name: style.colour for style in build_class_styles(view)},
        models=_summarise_models(store),
        notes=_read_notes(site),
        stylesheet=Markup(_read_asset("page.css")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        payload_json=Markup(payload_json),
    )


@functools.cache
def _read_asset(file_name: str) -> str:
    return (_ASSET_DIRECTORY / file_name).read_text(encoding="utf-8")


@functools.cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSET_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        format_approximate_duration=format_approximate_duration,
        format_count=format_count,
        format_datetime=formatting.format_datetime,
        format_hop_duration=formatting.format_hop_duration,
        format_list=formatting.format_list,
        split_clauses=_split_clauses,
        palette=palette,
        disclaimer=DISCLAIMER,
    )
    return environment.get_template("page.html")


def _read_notes(site: Site) -> list[str]:
    """Return the paragraphs of NOTES.txt in the directory of `site`, if it exists."""
    path = site.directory / "NOTES.txt"
    if not path.is_file():
        return []
    if (size_bytes := path.stat().st_size) > _MAX_NOTES_BYTES:
        raise FuzzymoteError(
            f"{path} has {size_bytes:,} bytes, over the limit of {_MAX_NOTES_BYTES // 1000} kB; shorten it"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FuzzymoteError(f"{path} is not UTF-8; save it as UTF-8") from None
    return [paragraph.strip() for paragraph in text.split("\n\n") if paragraph.strip()]


def _summarise_models(store: Store) -> list[_ModelSummary]:
    """Summarise the devices' target models in `store`, in descending order of device count."""
    summaries = []
    for row in store.get_deployed_models(_MAX_MODEL_COUNT):
        model = Model.from_json(row.model_json) if row.model_json else Model.from_device_bytes(row.blob)
        summaries.append(_ModelSummary(row.name, row.device_count, bool(model.plan), describe(model)))
    return summaries


def _split_clauses(rule: RuleText) -> list[str]:
    """Split the sentence of `rule` after each condition."""
    condition_pattern = "|".join(
        re.escape(condition.text) for condition in rule.conditions if condition.stated
    )
    return re.findall(rf".*?(?:{condition_pattern}),? |.+", rule.sentence, re.DOTALL)
