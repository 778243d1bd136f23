"""The language models of `kerf-profiler burn model`, as PyTorch users write them."""

# CI has no PyTorch, so its classes are unknown there.
# mypy: allow-subclassing-any

from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

DROPOUT = 0.1
# The positions of the present tokens. A tensor of them keeps every shape fixed.
Places: TypeAlias = slice | Tensor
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


def remember(
    cache: Cache, places: Places, k: Tensor, v: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Writes along the last axis but one. Returns what to attend to, and its mask."""
    if isinstance(places, slice):
        cache[0][..., places, :], cache[1][..., places, :] = k, v
        return cache[0][..., : places.stop, :], cache[1][..., : places.stop, :], None
    keep = torch.arange(cache[0].shape[-2], device=k.device) <= places[:, None]
    return (
        cache[0].index_copy_(-2, places, k),
        cache[1].index_copy_(-2, places, v),
        keep,
    )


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
        self, x: Tensor, cos: Tensor, sin: Tensor, places: Places, cache: Cache | None
    ) -> Tensor:
        normed, keep = self.attention_norm(x), None
        q, k, v = (
            linear(normed).unflatten(2, (-1, self.head)).transpose(1, 2)
            for linear in self.qkv
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is not None:
            k, v, keep = remember(cache, places, k, v)
        y = functional.scaled_dot_product_attention(
            q, k, v, keep, is_causal=x.shape[1] > 1, enable_gqa=True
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
        self,
        tokens: Tensor,
        places: Places | None = None,
        caches: list[Cache] | None = None,
    ) -> Tensor:
        places = slice(0, tokens.shape[1]) if places is None else places
        x, cos, sin = self.tokens(tokens), self.cos[places], self.sin[places]
        for index, layer in enumerate(self.layers):
            x = layer(x, cos, sin, places, caches[index] if caches else None)
        return self.head(self.norm(x))


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


def split_heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (heads_of(x.shape[2]), -1)).transpose(1, 2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, **options: float
) -> Tensor:
    """The tensors have their heads side by side."""
    heads = map(split_heads, (q, k, v))
    y = functional.scaled_dot_product_attention(*heads, mask, **options)
    return y.transpose(1, 2).flatten(2)


def mlp(width: int, *middle: nn.Module, bias: bool = True) -> nn.Sequential:
    up, down = nn.Linear(width, 4 * width, bias), nn.Linear(4 * width, width, bias)
    return nn.Sequential(up, *middle, down)


class SelfAttention(nn.Module):
    def __init__(self, width: int, bias: bool = True) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias)
        self.output = nn.Linear(width, width, bias)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, **options: float
    ) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, 2)
        return self.output(attend(q, k, v, mask, **options))


class PreNorm(nn.Module):
    """A layer whose norms come before its attention and its `mixer`."""

    def __init__(
        self, width: int, mixer: nn.Module, is_rms: bool = False, **options: float
    ) -> None:
        super().__init__()
        norm = nn.RMSNorm if is_rms else nn.LayerNorm
        self.first_norm, self.second_norm = norm(width, 1e-5), norm(width, 1e-5)
        self.attention = SelfAttention(width, bias=not is_rms)
        self.mixer, self.options = mixer, options

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.attention(self.first_norm(x), mask, **self.options)
        return x + self.mixer(self.second_norm(x))


class Nano(nn.Module):
    def __init__(self, tokens: int, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = table(vocabulary, width), learned(tokens, width)
        self.body = nn.Sequential()
        for _ in range(layers):
            mixer = mlp(width, nn.GELU("tanh"), bias=False)
            self.body.append(PreNorm(width, mixer, is_rms=True, is_causal=True))
        self.body.append(nn.RMSNorm(width, 1e-5))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.body(self.tokens(tokens) + self.positions) @ self.tokens.weight.T


class DecoderLayer(nn.Module):
    """Burn's TransformerDecoderLayer, with its norms last."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width)
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width)
        self.mlp = mlp(width, nn.GELU(), nn.Dropout(DROPOUT))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(
        self, x: Tensor, keep: Tensor, memory: Tensor, memory_keep: Tensor
    ) -> Tensor:
        y = self.attention(x, keep, dropout_p=DROPOUT)
        x = self.norms[0](x + self.dropout(y))
        k, v = self.memory(memory).chunk(2, 2)
        y = self.output(attend(self.query(x), k, v, memory_keep, dropout_p=DROPOUT))
        x = self.norms[1](x + self.dropout(y))
        return self.norms[2](x + self.dropout(self.mlp(x)))


class Seq2Seq(nn.Module):
    """Token 0 is padding."""

    def __init__(self, tokens: int, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.source, self.target = table(vocabulary, width), table(vocabulary, width)
        self.encoder = nn.ModuleList(Block(width, False) for _ in range(layers))
        self.decoder = nn.ModuleList(DecoderLayer(width) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary)
        rates = 10000.0 ** (-torch.arange(0, width, 2).float() / width)
        angles = torch.outer(torch.arange(tokens).float(), rates)
        waves = torch.stack((angles.sin(), angles.cos()), 2).flatten(1)
        self.waves = waves.to(torch.get_default_dtype())

    def place(self, x: Tensor) -> Tensor:
        placed = x * x.shape[2] ** 0.5 + self.waves[: x.shape[1]]
        return functional.dropout(placed, DROPOUT)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        source_keep, keep = ((ids > 0)[:, None, None] for ids in (source, target))
        keep = keep.expand(-1, -1, target.shape[1], -1).tril()
        memory, x = self.place(self.source(source)), self.place(self.target(target))
        for layer in self.encoder:
            memory = layer(memory, source_keep)
        for layer in self.decoder:
            x = layer(x, keep, memory, source_keep)
        return self.head(x)


class Classifier(nn.Module):
    """BERT with two classes. Word 0 is padding."""

    VOCABULARY = 30522

    def __init__(self, tokens: int, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.segments = table(self.VOCABULARY, width), table(2, width)
        self.positions = table(tokens, width)
        self.first = nn.Sequential(nn.LayerNorm(width), nn.Dropout(DROPOUT))
        self.blocks = nn.ModuleList(Block(width, False) for _ in range(layers))
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(DROPOUT), nn.Linear(width, 2)
        )

    def forward(self, words: Tensor) -> Tensor:
        positions = torch.arange(words.shape[1], device=words.device).expand_as(words)
        x = self.words(words) + self.positions(positions)
        x = self.first(x + self.segments(torch.zeros_like(words)))
        keep = (words > 0)[:, None, None]
        for block in self.blocks:
            x = block(x, keep)
        return self.head(x[:, 0])


class Experts(nn.Module):
    """Each token goes to two of them."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.router = projection(width, count)
        self.experts = nn.ModuleList(
            mlp(width, nn.GELU(), bias=False) for _ in range(count)
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        scores, chosen = self.router(rows).topk(2)
        weights, total = scores.softmax(1), torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            tokens, slots = torch.where(chosen == number)
            total.index_add_(
                0, tokens, expert(rows[tokens]) * weights[tokens, slots, None]
            )
        return total.view_as(x)


class T5(nn.Module):
    VOCABULARY = 32128

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.bias = (
            table(self.VOCABULARY, width),
            table(32, heads_of(width)),
        )
        self.layers = nn.ModuleList(
            PreNorm(width, mlp(width, nn.ReLU(), bias=False), is_rms=True, scale=1.0)
            for _ in range(layers)
        )
        self.norm = nn.RMSNorm(width, 1e-5)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        ahead = positions - positions[:, None]
        distance = ahead.abs()
        far = 8 + (2 * torch.log2(distance.clamp(min=8).float() / 8)).long()
        near = torch.where(distance < 8, distance, far.clamp(max=15))
        bias = self.bias(near + 16 * (ahead > 0)).permute(2, 0, 1)[None].contiguous()
        x = self.tokens(tokens)
        for layer in self.layers:
            x = layer(x, bias)
        return self.norm(x)


class WhisperLayer(nn.Module):
    """A layer of the decoder."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.mlp = SelfAttention(width), mlp(width, nn.GELU())
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(
        self, x: Tensor, cache: list[Tensor], sound: Cache, place: Tensor | None = None
    ) -> Tensor:
        """With a `place`, the cache has a fixed length."""
        q, *new = self.own.qkv(self.norms[0](x)).chunk(3, 2)
        if place is None:
            cache[:] = [torch.cat(pair, 1) for pair in zip(cache, new)] or new
            y = attend(q, cache[0], cache[1])
        else:
            y = attend(q, *remember((cache[0], cache[1]), place, new[0], new[1]))
        x = x + self.own.output(y)
        x = x + self.output(attend(self.query(self.norms[1](x)), *sound))
        return x + self.mlp(self.norms[2](x))


class Whisper(nn.Module):
    MELS, NEW_TOKENS = 80, 24

    def __init__(self, frames: int, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(self.MELS, width, 3, 1, 1),
            nn.GELU(),
            nn.Conv1d(width, width, 3, 2, 1),
            nn.GELU(),
        )
        self.frames = learned((frames + 1) // 2, width)
        self.encoder = nn.Sequential(
            *(PreNorm(width, mlp(width, nn.GELU())) for _ in range(layers)),
            nn.LayerNorm(width),
        )
        self.tokens = table(vocabulary, width)
        self.positions = learned(self.NEW_TOKENS, width)
        self.decoder = nn.ModuleList(WhisperLayer(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def listen(self, sound: Tensor) -> list[Tensor]:
        heard = self.encoder(self.stem(sound).transpose(1, 2) + self.frames)
        return [layer.memory(heard) for layer in self.decoder]

    def decode(
        self,
        token: Tensor,
        place: Tensor,
        caches: list[list[Tensor]],
        sounds: list[Tensor],
    ) -> Tensor:
        x = self.tokens(token) + self.positions[place]
        for layer, cache, memory in zip(self.decoder, caches, sounds):
            x = layer(x, cache, memory.chunk(2, 2), place)
        return (self.norm(x) @ self.tokens.weight.T).argmax(2)

    def forward(self, sound: Tensor, token: Tensor) -> None:
        sounds = [memory.chunk(2, 2) for memory in self.listen(sound)]
        caches: list[list[Tensor]] = [[] for _ in sounds]
        for position in self.positions:
            x = self.tokens(token) + position
            for layer, cache, memory in zip(self.decoder, caches, sounds):
                x = layer(x, cache, memory)
            token = (self.norm(x) @ self.tokens.weight.T).argmax(2)
            # The host reads every token, as it must to stop at the last.
            token.tolist()
