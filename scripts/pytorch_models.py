"""The models of `kerf-profiler burn model`, as PyTorch users write them."""

# CI has no PyTorch, so its classes are unknown there.
# mypy: allow-subclassing-any

import torch
from torch import Tensor, nn
from torch.nn import functional

DROPOUT = 0.1
CLASSES = 1000
Cache = tuple[Tensor, Tensor]


def heads_of(width: int) -> int:
    return max(4, width // (128 if width >= 4096 else 64))


def key_heads_of(width: int) -> int:
    heads = heads_of(width)
    return heads // next(group for group in (4, 3, 2, 1) if heads % group == 0)


def table(rows: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(rows, width)
    nn.init.normal_(embedding.weight, std=0.02)
    return embedding


def projection(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class Block(nn.Module):
    """Burn's TransformerEncoderLayer, which also has a dropout after the GELU."""

    def __init__(self, width: int, norm_first: bool) -> None:
        super().__init__()
        self.heads, self.norm_first = heads_of(width), norm_first
        self.qkv, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Dropout(DROPOUT),
            nn.Linear(4 * width, width),
            nn.Dropout(DROPOUT),
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(DROPOUT)

    def attend(self, x: Tensor, keep: Tensor | None) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(
            q, k, v, keep, DROPOUT * self.training, is_causal=keep is None
        )
        return self.dropout(self.output(y.transpose(1, 2).flatten(2)))

    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.first_norm(x), keep)
            return x + self.mlp(self.second_norm(x))
        x = self.first_norm(x + self.attend(x, keep))
        return self.second_norm(x + self.mlp(x))


class Gpt(nn.Module):
    def __init__(self, tokens: int, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = table(vocabulary, width), table(tokens, width)
        self.body = nn.Sequential(
            nn.Dropout(DROPOUT),
            *(Block(width, norm_first=True) for _ in range(layers)),
            nn.LayerNorm(width),
            projection(width, vocabulary),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.body(self.tokens(tokens) + self.positions(positions))


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class LlamaLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = width // heads_of(width)
        keys, hidden = key_heads_of(width) * self.head, -(8 * width // 3 // -64) * 64
        self.qkv = nn.ModuleList(projection(width, to) for to in (width, keys, keys))
        self.output = projection(width, width)
        self.gate, self.up = projection(width, hidden), projection(width, hidden)
        self.down = projection(hidden, width)
        self.attention_norm = nn.RMSNorm(width, 1e-5)
        self.mlp_norm = nn.RMSNorm(width, 1e-5)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, start: int, cache: Cache | None
    ) -> Tensor:
        normed, end = self.attention_norm(x), start + x.shape[1]
        q, k, v = (
            linear(normed).unflatten(2, (-1, self.head)).transpose(1, 2)
            for linear in self.qkv
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is not None:
            cache[0][:, :, start:end], cache[1][:, :, start:end] = k, v
            k, v = cache[0][:, :, :end], cache[1][:, :, :end]
        y = functional.scaled_dot_product_attention(
            q, k, v, is_causal=x.shape[1] > 1, enable_gqa=True
        )
        x = x + self.output(y.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, capacity: int, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = table(vocabulary, width)
        self.layers = nn.ModuleList(LlamaLayer(width) for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(width, 1e-5), projection(width, vocabulary)
        head = width // heads_of(width)
        rates = 10000.0 ** (-torch.arange(0, head, 2).float() / head)
        angles = torch.outer(torch.arange(capacity).float(), rates).repeat(1, 2)
        self.cos = angles.cos().to(torch.get_default_dtype())
        self.sin = angles.sin().to(torch.get_default_dtype())

    def forward(
        self, tokens: Tensor, start: int = 0, caches: list[Cache] | None = None
    ) -> Tensor:
        x, end = self.tokens(tokens), start + tokens.shape[1]
        cos, sin = self.cos[start:end], self.sin[start:end]
        for index, layer in enumerate(self.layers):
            x = layer(x, cos, sin, start, caches[index] if caches else None)
        return self.head(self.norm(x))


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, channels: int, halves: bool) -> None:
        super().__init__()
        inputs, stride = (channels // 2, 2) if halves else (channels, 1)
        self.body = nn.Sequential(
            conv_norm(inputs, channels, 3, stride),
            nn.ReLU(inplace=True),
            conv_norm(channels, channels, 3, 1),
        )
        self.shortcut = conv_norm(inputs, channels, 1, 2) if halves else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x), inplace=True)


def resnet(per_stage: int, channels: int) -> nn.Sequential:
    return nn.Sequential(
        conv_norm(3, channels, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *(
            BasicBlock(channels << stage, halves=stage > 0 and index == 0)
            for stage in range(4)
            for index in range(per_stage)
        ),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(channels << 3, CLASSES),
    )
