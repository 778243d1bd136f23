"""Runs the tutorial, times cuBLAS on the same problem, and prints both as JSON.

PyTorch calls cuBLAS, so that both sides are timed in bursts by the host's clock.
"""

import argparse
import json
import subprocess
import sys

from models import card, figures
from profiler_options import SCRIPTS

SIZE = 4096


def lines(command: list[str]) -> list[str]:
    """Those that give a time. One chapter prints source code and a profile too."""
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return [line for line in printed.stdout.splitlines() if " us for " in line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="a built tutorial")
    options = parser.parse_args()
    built = [str(SCRIPTS / "run"), "tutorial"]
    tutorial = [*([options.program] if options.program else built), "--size", str(SIZE)]
    printed = lines(tutorial)
    unfused = lines(["env", "KERF_FUSION=off", *tutorial, "burn"])

    peer = {}
    for dtype, flags in {"f32": ["--f32", "ieee"], "bf16": []}.items():
        job = f"matmul:{SIZE}x{SIZE}x{SIZE}"
        command = [sys.executable, str(SCRIPTS / "pytorch_peer.py"), job, *flags]
        peer[dtype] = figures(subprocess.check_output(command, text=True))["ms"] * 1e3
    ladder = {"card": card(), "size": SIZE, "cublas_us": peer}
    print(json.dumps({**ladder, "printed": printed, "unfused": unfused}, indent=1))


if __name__ == "__main__":
    main()
