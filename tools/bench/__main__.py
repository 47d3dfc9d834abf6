"""`python -m tools.bench [AREA ...]` measures, prints and writes build/bench.json."""

import importlib
import json
import os
import pkgutil
import sys
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
_RESULTS_PATH = _PACKAGE_DIRECTORY.parents[1] / "build" / "bench.json"


def main(requested_names: list[str]) -> None:
    """Run the benchmark modules in `requested_names`, by default all."""
    # One core for both fuzzymote and its peers. It must be set before numpy is imported.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    names = [
        module.name for module in pkgutil.iter_modules([str(_PACKAGE_DIRECTORY)]) if module.name != "__main__"
    ]
    if unknown := sorted(set(requested_names) - set(names)):
        raise SystemExit(f"no benchmark is named {unknown[0]}")
    # Measuring some areas keeps the others' previous metrics.
    metrics = json.loads(_RESULTS_PATH.read_text()) if requested_names and _RESULTS_PATH.exists() else {}
    _RESULTS_PATH.parent.mkdir(exist_ok=True)
    for name in requested_names or names:
        module = importlib.import_module(f"{__package__}.{name}")
        if hasattr(module, "measure_metrics"):
            print(name, flush=True)
            for key, value in module.measure_metrics().items():
                metrics[key] = float(value)
                print(f"  {key:<44}{value:>16,.{0 if abs(value) >= 1000 else 3}f}", flush=True)
            _RESULTS_PATH.write_text(json.dumps(metrics, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
