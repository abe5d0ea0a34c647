"""Time the commands as a user meets them: the demo, a second run, `status` and `--help`.

python benchmarks/commands.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = [(["demo", "."], 1), (["run"], 3), (["status"], 5), (["--help"], 5)]


def seconds(arguments: list[str], folder: str) -> float:
    started = time.perf_counter()
    command = [str(Path(sys.executable).with_name("headwater")), *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for arguments, repeats in COMMANDS:
            median = statistics.median(seconds(arguments, folder) for _ in range(repeats))
            print(f"headwater {arguments[0]:<8} {median:6.1f} s")
