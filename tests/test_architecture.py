"""The import rules of docs/architecture.md that the contracts in .importlinter cannot express."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parents[1]


def test_module_graph_has_no_cycle(monkeypatch):
    """The contracts compare siblings, so they miss a cycle through a package's __init__.py."""
    for directory in ("host", "firmware", "shared_math"):
        monkeypatch.syspath_prepend(ROOT / directory)
    graph = grimp.build_graph("fuzzymote", "fuzzymote_firmware", "fuzzymote_math", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fuzzymote.learn.training" in imports["fuzzymote"]  # a lazy import
    assert len(list(TopologicalSorter(imports).static_order())) > 100
