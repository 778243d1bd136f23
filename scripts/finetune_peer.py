"""Fine-tunes on Kerf and then in PyTorch, and prints both curves and times as JSON.

Both start from the same weights, and take the same batches with no dropout. PyTorch
runs transformers' GPT-2 with its fused AdamW, and with autocast if Kerf has 16 bits.
Other arguments go to `finetune train`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from profiler_options import SCRIPTS
from torch.nn import functional
from transformers import AutoModelForCausalLM

# As in the example.
GOLDEN, HELD_OUT = 0x9E3779B97F4A7C15, 10
# The steps whose time counts as starting up.
FIRST_STEPS = 5


def result(losses: list[float], ends: dict[int, float]) -> dict[str, Any]:
    """`ends` has the time at which some steps ended, with 0 for the start."""
    steps = len(losses)
    later = (ends[steps] - ends[FIRST_STEPS]) / (steps - FIRST_STEPS)
    seconds = ends[steps] - ends[0]
    return {"seconds": seconds, "later_step_ms": 1e3 * later, "losses": losses}


def on_kerf(command: list[str], out: Path) -> dict[str, Any]:
    ends = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            if line.startswith(("Training", "step")):
                step = int(line.split()[1]) if line.startswith("step") else 0
                ends[step] = time.perf_counter()
            print(line, end="", file=sys.stderr)
    if process.returncode:
        sys.exit(process.returncode)
    log = (out / "train/epoch-1/Loss.log").read_text().split()
    return result([float(line[:-2]) for line in log if line.endswith(",1")], ends)


def in_pytorch(run: dict[str, Any], text: list[int], compiles: bool) -> dict[str, Any]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    context, batch = run["context"], run["batch"]
    tokens = torch.tensor(text[: -max(len(text) // HELD_OUT, context + 1)])
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(run["dtype"])
    model = AutoModelForCausalLM.from_pretrained(run["model"], dtype=torch.float32)
    # Kerf's weights start rounded to their type. Evaluation mode turns dropout off.
    model = model.to(device, dtype).float().eval()
    optimizer = torch.optim.AdamW(
        model.parameters(), run["learning-rate"], weight_decay=0.01, fused=True
    )

    def loss_of(windows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, dtype, enabled=dtype is not None):
            logits = model(windows[:, :-1], use_cache=False).logits
        targets = windows[:, 1:].flatten()
        return functional.cross_entropy(logits.flatten(0, 1).float(), targets)

    forward = torch.compile(loss_of) if compiles else loss_of
    losses, ends = [], {0: time.perf_counter()}
    for step in range(1, run["steps"] + 1):
        numbers = range((step - 1) * batch, step * batch)
        starts = [n * GOLDEN % 2**64 * (len(tokens) - context) >> 64 for n in numbers]
        windows = torch.stack([tokens[start : start + context + 1] for start in starts])
        loss = forward(windows.to(device, non_blocking=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        if step in (FIRST_STEPS, run["steps"]):
            loss.item()
            ends[step] = time.perf_counter()
    return result([loss.item() for loss in losses], ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="a built finetune")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--compile", action="store_true", help="add torch.compile")
    options, others = parser.parse_known_args()
    if options.steps <= FIRST_STEPS or "--lora" in others:
        parser.error(f"this takes over {FIRST_STEPS} steps, and no --lora")
    built = [str(SCRIPTS / "run"), "finetune"]
    command = [*([options.program] if options.program else built), "train", *others]
    command += ["--epochs", "1", "--steps", str(options.steps), "--dropout", "0"]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        sides = {"Kerf": on_kerf([*command, "--out", folder], out)}
        run, text = (
            json.loads((out / name).read_text()) for name in ("run.json", "tokens.json")
        )
    sides["PyTorch"] = in_pytorch(run, text, compiles=False)
    if options.compile:
        sides["torch.compile"] = in_pytorch(run, text, compiles=True)
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(json.dumps({"card": card, "run": run, "curves": sides}))


if __name__ == "__main__":
    main()
