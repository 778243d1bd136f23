"""Prints `tests/resnet18-logits.json`: timm's logits for the test's image, in f64.

It needs PyTorch and timm. The weights are those of `timm/resnet18.a1_in1k`, by Ross
Wightman, under the Apache 2.0 licence.
"""

import json

import timm
import torch

SIDE = 224


def main() -> None:
    axes = (torch.arange(length) for length in (3, SIDE, SIDE))
    channel, row, column = torch.meshgrid(*axes, indexing="ij")
    rings = (row * row + column * column * (channel + 1)) // 37 % 64
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).double().eval()
    with torch.no_grad():
        logits = model(rings.double()[None] / 16 - 2)[0]
    print(json.dumps([round(logit, 5) for logit in logits.tolist()]))


if __name__ == "__main__":
    main()
