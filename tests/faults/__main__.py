"""The long run: every fault, many times over, on one machine, a cluster and two gateways."""

import argparse
import asyncio
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.faults import CLUSTER, GATEWAYS, MACHINE
from tests.faults.gateway_trial import GatewayTrial
from tests.faults.sites import Cluster, Gateways, Machine
from tests.faults.trial import Trial

_RECORDS_PER_SECOND = 3000
# Each site, its faults, and its share of the events.
_PLANS = {
    "machine": (Machine, MACHINE, 0.8),
    "cluster": (Cluster, CLUSTER, 0.2),
    "gateways": (Gateways, GATEWAYS, 0.002),
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="for the order of the faults")
    parser.add_argument("--events", type=int, default=1_000_000, help="at least this many in all")
    parser.add_argument("--site", choices=_PLANS, help="only this one")
    parser.add_argument("--only", default="", metavar="TEXT", help="faults with this in their name")
    parser.add_argument("--times", type=int, help="strike with each fault this often")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("COSTBOOK_")]:
        del os.environ[name]
    results = []
    for name, (kind, faults, share) in _PLANS.items():
        chosen = [each for each in faults if options.only.lower() in each.name.lower()]
        plan = [each for each in chosen for _ in range(options.times or each.times)]
        if plan and options.site in (None, name):
            random.Random(options.seed).shuffle(plan)
            results.append(_run(kind, plan, options.seed, options.events * share))
    if not results:
        parser.error(f"no fault has {options.only!r} in its name")
    _print_totals(results)
    _print_recoveries(results)
    return 1 if any(found.wrong for _, found, _ in results) else 0


def _run(kind, plan, seed, least_events):
    folder = Path(tempfile.mkdtemp(prefix="costbook-faults-"))
    os.environ["COSTBOOK_DATA_DIR"] = str(folder / "data")
    os.environ["COSTBOOK_SPOOL_DIR"] = str(folder / "spool")
    print(f"{kind.name}: logs are in {folder}, and stay if the run fails", file=sys.stderr)
    began = time.monotonic()

    def announced():
        for number, fault in enumerate(plan, 1):
            seconds = time.monotonic() - began
            print(f"{seconds:4.0f} s  {number}/{len(plan)}  {fault.name}", file=sys.stderr)
            yield fault

    with kind(folder, fsync=True) as site:
        trial = (
            GatewayTrial(site, seed) if kind is Gateways else Trial(site, seed, _RECORDS_PER_SECOND)
        )
        found = asyncio.run(trial.run(announced(), least_events))
    if found.wrong:
        print(f"{kind.name} FAILED: {found.summary()}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return trial, found, time.monotonic() - began


def _print_table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


def _print_totals(results):
    columns = [
        {
            "Events booked": f"{found.events:,}",
            "Faults": str(sum(map(len, trial.recoveries.values()))),
            "Guarded calls admitted": f"{found.admitted:,}",
            "Refused at a hard cap": f"{found.refused:,}",
            "Failed closed": f"{found.failed:,}",
            "Unsettled holds of killed workers": f"{found.unsettled:,}",
            "**Lost**": f"{found.count('lost'):,}",
            "**Counted twice**": f"{found.count('doubled'):,}",
            "**Over any hard cap**": f"${found.over_usd:f}",
            "Falsely refused": f"{found.count('falsely refused'):,}",
            "Holds left by live workers": f"{found.count('left held'):,}",
            "`verify`": "differences" if found.count("verify") else "clean",
            "Whole audit": "failed" if found.wrong else "passed",
            "Took": f"{seconds:.0f} s",
        }
        for trial, found, seconds in results
    ]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    _print_table(["", *(trial.site.name for trial, _, _ in results)], rows)


def _print_recoveries(results):
    for trial, _, _ in results:
        rows = []
        for fault, times in sorted(trial.recoveries.items(), key=lambda item: item[0].name):
            spans = zip(*times, strict=True)
            cells = (f"{statistics.median(each):.2f} / {max(each):.2f}" for each in spans)
            rows.append([fault.name, str(len(times)), *cells])
        header = ["Times", "Checks, median / worst (s)", "Records, median / worst (s)"]
        _print_table([trial.site.name, *header], rows)


if __name__ == "__main__":
    sys.exit(main())
