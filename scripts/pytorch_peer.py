"""PyTorch in bf16 on the jobs of `kerf-profiler burn`, timed the same way.

As in Burn, the weights and the optimizer's state are in bf16 too.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import pytorch_models as models
import torch
from torch import Tensor, nn
from torch.nn import functional

BURST_SECONDS = 0.02
ROUNDS = 7
NEW_TOKENS = 32

Step = Callable[[], object]


def microseconds_per_call(
    job: Step, pause: float = 0.1, burst: float = BURST_SECONDS
) -> float:
    def seconds(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            job()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / calls

    calls = 3
    for _ in range(4):
        calls = min(max(int(burst / seconds(calls)), 3), 2000)
    rounds = []
    for _ in range(ROUNDS):
        time.sleep(pause)
        rounds.append(seconds(calls))
    return statistics.median(rounds) * 1e6


def ids(count: int, limit: int, salt: int) -> Tensor:
    return (((torch.arange(count) + salt) * 2654435761) >> 7) % limit


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2).float(), targets)


class Jobs:
    """Each method builds a job from its sizes."""

    def __init__(self, compiles: bool) -> None:
        self.compiles = compiles

    def _maybe_compiled(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return torch.compile(function) if self.compiles else function

    def _training(
        self,
        model: nn.Module,
        optimizer_of: Callable[..., torch.optim.Optimizer],
        loss_of: Callable[[], Tensor],
    ) -> Step:
        optimizer = optimizer_of(model.parameters(), fused=self.compiles or None)
        loss = self._maybe_compiled(loss_of)

        def step() -> None:
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    def _language_model(
        self, model: nn.Module, batch: int, tokens: int, vocabulary: int
    ) -> Step:
        x = ids(batch * tokens, vocabulary, 0).view(batch, tokens)
        y = ids(batch * tokens, vocabulary, 1)
        adamw = partial(torch.optim.AdamW, lr=3e-4, eps=1e-5, weight_decay=1e-4)
        return self._training(model, adamw, lambda: cross_entropy(model(x), y))

    def matmul(self, m: int, n: int, k: int) -> Step:
        a, b = torch.randn(m, k), torch.randn(k, n)
        return self._maybe_compiled(lambda: a @ b)

    def linear_gelu(self, m: int, n: int, k: int) -> Step:
        x = torch.randn(m, k)
        layer = nn.Sequential(nn.Linear(k, n), nn.GELU()).requires_grad_(False)
        return self._maybe_compiled(lambda: layer(x))

    def train(self, batch: int, tokens: int, width: int, layers: int) -> Step:
        model = nn.Sequential()
        for _ in range(layers):
            model.append(
                nn.TransformerEncoderLayer(
                    d_model=width,
                    nhead=width // 64,
                    dim_feedforward=4 * width,
                    dropout=0.0,
                    activation="gelu",
                    batch_first=True,
                    norm_first=True,
                )
            )
        x = torch.randn(batch, tokens, width)
        adamw = partial(torch.optim.AdamW, lr=1e-3)
        return self._training(model, adamw, lambda: torch.mean(model(x) ** 2))

    def gpt(
        self, batch: int, tokens: int, width: int, layers: int, vocabulary: int
    ) -> Step:
        model = models.Gpt(tokens, width, layers, vocabulary)
        return self._language_model(model, batch, tokens, vocabulary)

    def llama(
        self, batch: int, tokens: int, width: int, layers: int, vocabulary: int
    ) -> Step:
        model = models.Llama(tokens, width, layers, vocabulary)
        return self._language_model(model, batch, tokens, vocabulary)

    def decode(
        self, batch: int, tokens: int, width: int, layers: int, vocabulary: int
    ) -> Step:
        """Never compiled: each position would be another graph."""
        capacity, head = tokens + NEW_TOKENS, width // models.heads_of(width)
        model = models.Llama(capacity, width, layers, vocabulary).eval()
        shape = (batch, models.key_heads_of(width), capacity, head)
        caches = [(torch.randn(shape), torch.randn(shape)) for _ in range(layers)]
        last = ids(batch, vocabulary, 1).view(batch, 1)
        positions = itertools.cycle(range(tokens, capacity))

        def step() -> None:
            nonlocal last
            with torch.inference_mode():
                last = model(last, next(positions), caches).argmax(2)
            # The host reads every token, as it must to print it or to stop.
            last.tolist()

        # cuDNN's attention makes a plan for each length, so see them all first.
        for _ in range(NEW_TOKENS):
            step()
        return step

    def bert(self, batch: int, tokens: int, width: int, layers: int) -> Step:
        blocks = [models.Block(width, norm_first=False) for _ in range(layers)]
        model = nn.ModuleList(blocks).eval().requires_grad_(False)
        x = torch.randn(batch, tokens, width)
        lengths = tokens - torch.arange(batch) * tokens // (2 * batch)
        keep = (torch.arange(tokens) < lengths[:, None])[:, None, None, :]

        def forward() -> Tensor:
            y = x
            for block in model:
                y = block(y, keep)
            return y

        return self._maybe_compiled(forward)

    def resnet(self, batch: int, pixels: int, blocks: int, channels: int = 64) -> Step:
        model = models.resnet(blocks, channels).to(memory_format=torch.channels_last)
        x = torch.randn(batch, 3, pixels, pixels).to(memory_format=torch.channels_last)
        y = ids(batch, models.CLASSES, 1)
        sgd = partial(torch.optim.SGD, lr=1e-2, momentum=0.9)
        return self._training(model, sgd, lambda: cross_entropy(model(x), y))

    def mlp(self, batch: int, width: int, layers: int) -> Step:
        model = nn.Sequential(nn.Linear(width, width))
        for _ in range(layers - 1):
            model.extend([nn.ReLU(), nn.Linear(width, width)])
        x, y = torch.randn(2, batch, width)
        adam = partial(torch.optim.Adam, lr=1e-3, eps=1e-5)
        return self._training(model, adam, lambda: functional.mse_loss(model(x), y))

    def lstm(self, batch: int, tokens: int, width: int) -> Step:
        model = nn.LSTM(width, width, batch_first=True)
        model.flatten_parameters()
        x, y = torch.randn(2, batch, tokens, width)
        adam = partial(torch.optim.Adam, lr=1e-3, eps=1e-5)
        return self._training(model, adam, lambda: functional.mse_loss(model(x)[0], y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs",
        nargs="+",
        help="matmul:MxNxK, linear-gelu:MxNxK, train:BATCHxTOKENSxWIDTHxLAYERS, "
        "or a model as `kerf-profiler burn model` takes it",
    )
    parser.add_argument(
        "--compile", action="store_true", help="torch.compile, and fused optimizers"
    )
    options = parser.parse_args()
    torch.set_default_dtype(torch.bfloat16)
    torch.backends.cudnn.benchmark = True
    for text in options.jobs:
        name, _, sizes = text.lower().partition(":")
        try:
            build = getattr(Jobs(options.compile), name.replace("-", "_"))
            # Only building happens in this context, which slows every call down.
            with torch.device("cuda"):
                job = build(*map(int, sizes.split("x")))
        except (AttributeError, TypeError, ValueError):
            parser.error(f"`{text}` is not a job: see --help")
        job()
        print(f"{text}: {microseconds_per_call(job):.1f} us each", flush=True)
        print(f"device memory reserved: {torch.cuda.memory_reserved() >> 20} MiB")
        del job
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
