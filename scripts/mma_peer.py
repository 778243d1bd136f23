"""Times Kerf's tensor-op loop beside Triton's `mma.sync` kernel, as a Markdown table.

On Hopper, cuBLAS uses `wgmma`, so it says little about a loop that is meant for other
cards. The peer here is the fastest of several tilings, with `wgmma` switched off. Other
arguments go to the profiler. A ratio above 1 means that Kerf is faster.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from profiler_options import parser_with_profiler
from pytorch_peer import microseconds_per_call

# The rows, columns and depth of a tile, then its warps and stages.
TILINGS = [
    (128, 256, 64, 8, 3),
    (256, 128, 64, 8, 3),
    (128, 256, 32, 8, 4),
    (128, 128, 64, 4, 3),
    (128, 128, 32, 4, 4),
]
# Tiles are walked in bands of this many rows.
BAND = 8


def product(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    band: tl.constexpr,
) -> None:
    """Whole tiles and whole bands only, so that the peer pays for no mask."""
    in_band = band * (sizes[1] // columns)
    tile = tl.program_id(0)
    m = (tile // in_band * band + tile % band) * rows + tl.arange(0, rows)[:, None]
    n = tile % in_band // band * columns + tl.arange(0, columns)[None, :]
    k = tl.arange(0, depth)
    a += m * strides[0] + k[None, :] * strides[1]
    b += k[:, None] * strides[2] + n * strides[3]
    total = tl.zeros((rows, columns), tl.float32)
    for _ in range(sizes[2] // depth):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += depth * strides[1]
        b += depth * strides[2]
    tl.store(out + m * sizes[1] + n, total.to(tl.bfloat16))


def peer_time(kernel: Any, row: dict[str, Any]) -> float:
    def operand(rows: int, columns: int, layout: str) -> torch.Tensor:
        matrix = torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda")
        return matrix if layout == "row" else matrix.view(columns, rows).T

    m, n, k = sizes = row["m"], row["n"], row["k"]
    if row["batch"] > 1 or m % (256 * BAND) or n % 256 or k % 64:
        sys.exit(f"{row['name']} is no single matrix of whole tiles: try --suite large")
    a, b = operand(m, k, row["a_layout"]), operand(k, n, row["b_layout"])
    out, times = torch.empty(m, n, dtype=a.dtype, device="cuda"), []
    for *tile, warps, stages in TILINGS:
        launch = kernel[(m // tile[0] * (n // tile[1]),)]
        arguments = (a, b, out, sizes, (*a.stride(), *b.stride()), *tile, BAND)
        job = partial(launch, *arguments, num_warps=warps, num_stages=stages)
        if "wgmma" in job().asm["ptx"]:
            sys.exit("this version of Triton ignores DISABLE_MMA_V3")
        torch.testing.assert_close(out, a @ b, rtol=0.02, atol=1)
        # The profiler's bursts and pauses are as short, so neither side is throttled.
        times.append(microseconds_per_call(job, pause=0.03, burst=0.004))
    return min(times)


def main() -> None:
    options, others = parser_with_profiler(__doc__).parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kerf.json"
        command = [options.profiler, "--main-loop", "tensor-op", "--json", str(path)]
        subprocess.run([*command, *others], check=True, stdout=sys.stderr)
        rows = json.loads(path.read_text())["rows"]

    os.environ["DISABLE_MMA_V3"] = "1"
    kernel, ratios = triton.jit(product), []
    print("| Shape | Kerf, us | Triton, us | Ratio |\n|---|--:|--:|--:|")
    for row in rows:
        own, peer = row["kerf_us"], peer_time(kernel, row)
        ratios.append(peer / own)
        print(f"| {row['name']} | {own:.0f} | {peer:.0f} | {ratios[-1]:.2f} |")
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
