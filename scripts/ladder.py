"""Runs the tutorial, times cuBLAS on the same problem, and prints both as JSON."""

import json
import subprocess
import tempfile
from pathlib import Path

from profiler_options import SCRIPTS, parser_with_profiler

SIZE = 4096


def lines(command: list[str]) -> list[str]:
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return printed.stdout.splitlines()[1:]


def main() -> None:
    parser = parser_with_profiler(__doc__)
    parser.add_argument("--program", help="a built tutorial")
    options = parser.parse_args()
    built = [str(SCRIPTS / "run"), "tutorial"]
    tutorial = [*([options.program] if options.program else built), "--size", str(SIZE)]
    printed = lines(tutorial)
    unfused = lines(["env", "KERF_FUSION=off", *tutorial, "burn"])

    peer = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cublas.json"
        for dtype in ("f32", "bf16"):
            problem = ["--shape", f"{SIZE}x{SIZE}x{SIZE}", "--dtype", dtype]
            lines([options.profiler, *problem, "--f32", "ieee", "--json", str(path)])
            results = json.loads(path.read_text())
            peer[dtype] = results["rows"][0]["cublas_us"]
    ladder = {"card": results["card"], "size": SIZE, "cublas_us": peer}
    print(json.dumps({**ladder, "printed": printed, "unfused": unfused}, indent=1))


if __name__ == "__main__":
    main()
