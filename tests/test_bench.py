"""The benchmarks are not run here, but a change should not leave them unable to start."""

import subprocess
import sys

from tests.support.servers import ROOT


def test_every_part_imports():
    # The peer's part runs in an environment of its own.
    parts = {path.stem for path in ROOT.glob("bench/[a-z]*.py")} - {"peer"}
    source = "; ".join(f"import bench.{part}" for part in sorted(parts))
    assert "finance" in parts
    subprocess.run([sys.executable, "-c", source], cwd=ROOT, check=True)
