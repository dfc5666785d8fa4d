"""Run a `workbench` command, then print its seconds and peak memory as JSON. Linux only.

    python tests/benchmarks/measure.py run recipe.yaml --no-eval

The memory is the peak RSS of the command plus that of its transformers helper, which `time`
would not add up.
"""

import json
import os
import re
import sys
import time
from pathlib import Path


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


if __name__ == "__main__":
    began = time.monotonic()
    from workbench.cli import main

    try:
        main()
    finally:
        tasks = Path("/proc/self/task").glob("*/children")
        pids = [os.getpid(), *(pid for task in tasks for pid in task.read_text().split())]
        figures = {
            "seconds": round(time.monotonic() - began, 2),
            "peak_bytes": sum(map(peak_bytes, pids)),
            "processes": len(pids),
            "imported_torch": "torch" in sys.modules,
        }
        print(json.dumps(figures))
