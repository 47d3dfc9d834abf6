"""Builds the wheel, installs it in a new environment outside the checkout, and uses it there.

With --git it installs from the checkout's git URL instead, that is, what has been committed.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_SOURCE_DIRECTORIES = ("boards", "firmware", "host", "shared_math")


def build_wheel(work_directory: Path, python: Path) -> Path:
    """Build the wheel with `python` in `work_directory`, from a copy that has no stale build output."""
    source = work_directory / "source"
    for directory in _SOURCE_DIRECTORIES:
        shutil.copytree(ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [python, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", work_directory, source], check=True
    )
    shutil.rmtree(source)
    return next(work_directory.glob("fuzzymote-*.whl"))


def main() -> None:
    """Install the package, and run demo, init, emulate and flash with it."""
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        venv.create(work_directory / "env", with_pip=True)
        python = work_directory / "env" / "bin" / "python"
        package = f"git+{ROOT.as_uri()}" if "--git" in sys.argv else build_wheel(work_directory, python)
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)

        def run_command(*arguments: str) -> bytes:
            return subprocess.check_output([python.with_name("fuzzymote"), *arguments], cwd=work_directory)

        run_command("demo", "--out", "demo")
        run_command("init", "site", "--example", "fire-weather")
        run_command("init", "starter")
        metrics = json.loads(run_command("emulate", "starter", "--for", "2h", "--json"))
        run_command("flash", "starter", "node1", "--bundle", "bundle")
        output_paths = [work_directory / "demo" / "report.html", work_directory / "bundle" / "package.json"]
        if not (metrics["readings_taken"] and all(path.is_file() for path in output_paths)):
            sys.exit(f"the installed package took no readings ({metrics}), or did not write {output_paths}")
    print("The installed package runs demo, emulate and flash --bundle.")


if __name__ == "__main__":
    main()
