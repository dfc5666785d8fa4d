"""Time the app in a real terminal: first paint, keys, the first delta, and silence while idle.

python tests/benchmarks/app_latency.py recipes/demo.yaml TOKENIZER_FOLDER
"""

import json
import os
import pty
import re
import select
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

DOWN, UP, PAGE_DOWN = "\x1b[B", "\x1b[A", "\x1b[6~"


class Terminal:
    def __init__(self, folder, target):
        self.master, slave = pty.openpty()
        own = {"XDG_STATE_HOME": folder, "WORKBENCH_CACHE": folder, "TERM": "xterm-256color"}
        environment = os.environ | own | {"COLUMNS": "120", "LINES": "36"}
        command = [sys.executable, "-m", "workbench", Path(target).resolve()]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(command, cwd=folder, env=environment, **streams)

    def seconds_until(self, pattern, keys=""):
        began, seen = time.monotonic(), ""
        os.write(self.master, keys.encode())
        while not re.search(pattern, re.sub(r"\x1b\[[\d;]*m", "", seen)):
            if not select.select([self.master], [], [], 60)[0]:
                raise TimeoutError(pattern)
            seen += os.read(self.master, 1 << 16).decode(errors="replace")
        return time.monotonic() - began

    def bytes_within(self, seconds):
        end, count = time.monotonic() + seconds, 0
        while select.select([self.master], [], [], max(0, end - time.monotonic()))[0]:
            count += len(os.read(self.master, 1 << 16))
        return count

    def keys(self, presses):
        times = []
        for key, pattern in presses:
            self.bytes_within(0.2)
            times.append(1000 * self.seconds_until(pattern, key))
        return {"median_ms": round(median(times)), "worst_ms": round(max(times))}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        app = Terminal(folder, sys.argv[1])
        figures = {"first_paint": app.seconds_until("Recipe")}
        app.seconds_until("vocabulary share")
        figures["first_delta"] = app.seconds_until(r"\d\.\d{3} [+-]\d\.\d{3}", "r")
        figures["keys_in_a_run"] = app.keys([(DOWN, "Press|prune size"), (UP, "base Smol")] * 10)
        app.seconds_until("Done")
        app.bytes_within(1)
        figures["idle_bytes"] = app.bytes_within(3)
        app.process.kill()

        app = Terminal(folder, sys.argv[2])
        app.seconds_until("Recipe")
        figures["vocabulary_opens"] = app.seconds_until("kept", "2")
        figures["paging"] = app.keys([(PAGE_DOWN, "kept")] * 20)
        app.seconds_until("search", "/")
        figures["searching"] = app.keys((letter, r"base: [\d,]+ tokens") for letter in "ation")
        app.process.kill()
    print(json.dumps(figures))
