"""PyTorch eager in bf16 on the jobs of `kerf-profiler burn`, timed the same way."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

BURST_SECONDS = 0.02
ROUNDS = 7


def microseconds_per_call(job: Callable[[], object]) -> float:
    def seconds(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            job()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / calls

    seconds(1)
    calls = 3
    for _ in range(4):
        calls = min(max(int(BURST_SECONDS / seconds(calls)), 3), 2000)
    rounds = []
    for _ in range(ROUNDS):
        time.sleep(0.1)
        rounds.append(seconds(calls))
    return statistics.median(rounds) * 1e6


def matmul(m: int, n: int, k: int) -> Callable[[], object]:
    a, b = torch.randn(m, k).cuda(), torch.randn(k, n).cuda()
    return lambda: a @ b


def linear_gelu(m: int, n: int, k: int) -> Callable[[], object]:
    x = torch.randn(m, k).cuda()
    layer = torch.nn.Sequential(torch.nn.Linear(k, n), torch.nn.GELU())
    layer.cuda().requires_grad_(False)
    return lambda: layer(x)


def train(batch: int, tokens: int, width: int, layers: int) -> Callable[[], object]:
    model = torch.nn.Sequential()
    for _ in range(layers):
        model.append(
            torch.nn.TransformerEncoderLayer(
                d_model=width,
                nhead=width // 64,
                dim_feedforward=4 * width,
                dropout=0.0,
                activation="gelu",
                batch_first=True,
                norm_first=True,
            )
        )
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=1e-3)
    x = torch.randn(batch, tokens, width).cuda()

    def step() -> None:
        loss = torch.mean(model(x) ** 2)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


JOBS: dict[str, Callable[..., Callable[[], object]]] = {
    "matmul": matmul,
    "linear-gelu": linear_gelu,
    "train": train,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs",
        nargs="+",
        help="matmul:MxNxK, linear-gelu:MxNxK or train:BATCHxTOKENSxWIDTHxLAYERS",
    )
    jobs = parser.parse_args().jobs
    torch.set_default_dtype(torch.bfloat16)
    for text in jobs:
        name, _, sizes = text.partition(":")
        try:
            job = JOBS[name](*map(int, sizes.split("x")))
        except (KeyError, TypeError, ValueError):
            parser.error(f"`{text}` is not a job: see --help")
        print(f"{text}: {microseconds_per_call(job):.1f} us each", flush=True)


if __name__ == "__main__":
    main()
