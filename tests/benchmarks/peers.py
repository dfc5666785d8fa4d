"""Install the peers, run each beside the workbench in turn, and print ratios and peak memory.

DATA has `corpora/` and `tokenizers/`, as docs/contributing.md lists them. WORK takes 20 GB.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import torch

from jobs import SMOL, WORKBENCH, Jobs, downloaded
from timing import timed

JOBS = ("fvt-init", "prune", "export-gguf", "eval", "omp-init")


def afresh(folder, commands):
    """With an empty result cache, and nothing left to write from the command before."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()
    environment = os.environ | {"WORKBENCH_CACHE": str(folder)}
    return [timed(command, cwd=folder, env=environment) for command in commands]


def warm(folder):
    """Both sides find the checkpoint in the page cache."""
    subprocess.run(["cat", *folder.iterdir()], stdout=subprocess.DEVNULL, check=True)


def side_by_side(jobs, name, repeats):
    peer, ours, theirs = getattr(jobs, name.replace("-", "_"))()
    sides = {"ours": [ours], "peer": theirs}
    runs = {side: [] for side in sides}
    for _ in range(repeats):
        for side, commands in sides.items():
            warm(jobs.qwen())
            runs[side].append(afresh(jobs.work / f"last-{side}", commands))
    seconds = [median(sum(c.seconds for c in run) for run in own) for own in runs.values()]
    peaks = [max(c.peak_bytes for run in own for c in run) / 1e9 for own in runs.values()]
    times = f"{seconds[0]:.1f} | {seconds[1]:.1f} | {seconds[1] / seconds[0]:.1f}x"
    print(f"| {name} | {peer} | {times} | {peaks[0]:.2f} | {peaks[1]:.2f} |", flush=True)
    for own in runs.values() if name == "eval" else ():
        score = re.search(r"english.*?(\d\.\d{3,})", own[0][0].stdout)[1]
        print(f"bits per byte: {score}", file=sys.stderr)


def start_up(jobs, repeats):
    recipe = Path(__file__).resolve().parents[2] / "recipes/demo.yaml"
    rerun = [WORKBENCH, "run", recipe, "--model", downloaded(SMOL)]
    for label, command in {
        "--help": [WORKBENCH, "--help"],
        "plugins": [WORKBENCH, "plugins"],
        "inspect": [WORKBENCH, "inspect", jobs.data / "tokenizers/qwen2"],
        "a rerun": rerun,
    }.items():
        _, *runs = afresh(jobs.work / "last-ours", [command] * (repeats + 1))
        print(f"{label}: {median(run.seconds for run in runs):.2f} s", flush=True)


def floors(jobs):
    warm(jobs.qwen())
    (copy,) = afresh(jobs.work / "last-ours", [["cp", "-r", jobs.qwen(), "out"]])
    print(f"cp of the checkpoint: {copy.seconds:.1f} s")
    for dtype in (torch.float32, torch.bfloat16):
        matrix, times = torch.randn(2048, 2048, dtype=dtype), []
        for _ in range(5):
            began = time.monotonic()
            torch.nn.functional.linear(matrix, matrix)
            times.append(time.monotonic() - began)
        print(f"matrix products in {dtype}: {2 * 2048**3 / min(times) / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parts = (*JOBS, "start-up", "floors")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    jobs = Jobs(given.data.resolve(), given.work.resolve())
    jobs.work.mkdir(parents=True, exist_ok=True)
    print("| Job | Peer | Our seconds | Its seconds | Ratio | Our GB | Its GB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in (name for name in JOBS if name in given.only):
        side_by_side(jobs, name, given.repeats)
    if "start-up" in given.only:
        start_up(jobs, given.repeats)
    if "floors" in given.only:
        floors(jobs)
