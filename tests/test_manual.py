"""The manual's commands and examples work as written, and its links resolve."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from fuzzymote.site.config import parse_site

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.M | re.S
    )


def test_demo_site_runs_tutorial_commands(tmp_path, monkeypatch, fuzzymote):
    monkeypatch.chdir(tmp_path)
    metrics = fuzzymote("demo", "--out", "demo", "--json").json
    assert metrics["readings_taken"] == metrics["readings_counted"] == 120_957
    assert metrics["readings_taken"] >= 8 * metrics["radio_wakeups"]
    assert metrics["accuracy"] > metrics["majority_accuracy"] + 0.1
    assert metrics["rules"] < metrics["rules_before_merge"]
    assert {"findings", "run", "readings_stored", "report"} <= metrics.keys()
    page = Path("demo/report.html").read_text(encoding="utf-8")
    assert len(page.encode()) < 5_000_000
    assert all(phrase in page for phrase in ("VLINDER", "labels come from the clock", "time of day"))

    for line in "".join(read_code_blocks("train-and-deploy.md", "sh")).splitlines():
        result = fuzzymote(*shlex.split(line)[1:])
        assert result.code == 0, (line, result.err)
    assert ",fair," in Path("classified.csv").read_text(encoding="utf-8")
    namespace = {}
    exec(read_code_blocks("python-api.md", "python")[0], namespace)
    assert len(namespace["readings"]) == 28 * 288


def test_demo_rejects_existing_site_without_changing_it(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert fuzzymote("demo", "--out", tmp_path).code == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_example_script_trains_useful_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = runpy.run_path(str(ROOT / "examples" / "three_methods.py"))
    assert namespace["scores"].accuracy > namespace["scores"].majority_accuracy + 0.1
    assert (tmp_path / "part-of-day.json").is_file()


def test_minimal_site_file_parses(tmp_path):
    site = parse_site(tmp_path, tomllib.loads(read_code_blocks("site-file.md", "toml")[0]))
    assert (site.devices["shed"].link, site.window_s) == ("serial", 3600)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
