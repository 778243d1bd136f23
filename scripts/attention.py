"""Times Kerf's attention beside PyTorch's, and prints a Markdown table.

Other arguments go to `kerf-profiler attention`. A ratio above 1 means that Kerf is
faster. Each row is printed as soon as it is done.
"""

import statistics
from functools import partial

import torch
from profiler_options import parser_with_profiler, printed_rows
from pytorch_peer import microseconds_per_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


def peer_times(row: dict[str, str], backend: str) -> list[float]:
    """Forward and backward, in bf16 and with heads inside tokens, as Kerf's are."""
    shape = [int(row[axis]) for axis in ("batch", "length", "heads", "size")]
    *operands, gradient = (
        torch.randn(shape, dtype=torch.bfloat16, device="cuda").transpose(1, 2)
        for _ in range(4)
    )
    leaves = [operand.requires_grad_() for operand in operands]
    forward = partial(
        functional.scaled_dot_product_attention, *leaves, is_causal=row["causal"] == "1"
    )
    with sdpa_kernel(BACKENDS[backend]):
        backward = partial(
            torch.autograd.grad, forward(), leaves, gradient, retain_graph=True
        )
        # The profiler does not pause between attention's bursts either.
        return [microseconds_per_call(job, pause=0) for job in (forward, backward)]


def main() -> None:
    parser = parser_with_profiler(__doc__)
    parser.add_argument(
        "--peer", choices=BACKENDS, help="one backend, and not the faster of them"
    )
    options, others = parser.parse_known_args()
    command = [options.profiler, "attention", *others]
    rows = printed_rows(command)

    print("| Head | Length | Causal | Forward, us | Ratio | Backward, us | Ratio |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    ratios: list[list[float]] = [[], []]
    for row in rows:
        backends = [options.peer] if options.peer else list(BACKENDS)
        peers = [peer_times(row, backend) for backend in backends]
        cells = [row["size"], row["length"], "yes" if row["causal"] == "1" else "no"]
        for way, name in enumerate(["forward_us", "backward_us"]):
            ratios[way].append(min(peer[way] for peer in peers) / float(row[name]))
            cells += [row[name], f"{ratios[way][-1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    forward, backward = map(statistics.geometric_mean, ratios)
    print(f"| geometric mean | | | | {forward:.2f} | | {backward:.2f} |")


if __name__ == "__main__":
    main()
