"""Runs parts of the benchmark. Each starts a ledger of its own, and ends by verifying it."""

import argparse
import subprocess
import sys

from bench.workload import ROOT

PARTS = (
    "headline",
    "abort",
    "shares",
    "path",
    "interfaces",
    "metering",
    "gateway",
    "streams",
    "scale",
    "pages",
    "finance",
    "steady",
)

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"all, or any of: {', '.join(PARTS)}")
parser.add_argument("--seconds", type=float, default=5, help="for each measurement (5)")
options = parser.parse_args()
parts = PARTS if options.parts == ["all"] else options.parts or PARTS[:2]
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part named {unknown.pop()}")
for part in parts:
    print(f"## {part}\n", flush=True)
    # A process each, so that no part inherits another's imports or patches.
    source = f"from bench.{part} import run; run({options.seconds})"
    subprocess.run([sys.executable, "-c", source], cwd=ROOT, check=True)
