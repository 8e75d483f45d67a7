"""A transformer (Vaswani et al. 2017), in which each character attends to those before it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Smear(nn.Module):
    """Layer norm, plus a share of the token before, which attention is slow to learn to fetch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.share = nn.Parameter(0.5 * torch.randn(width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        previous = F.pad(x, (0, 0, 1, -1))  # each position holds the one before it
        return x + self.share * previous


class Block(nn.Module):
    def __init__(self, width: int, n_hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        inner = heads * max(1, width // heads)
        self.norm1 = Smear(width)
        self.norm2 = Smear(width)
        self.ask = nn.Linear(width, 3 * inner, bias=False)  # gives queries, keys and values
        self.merge = nn.Linear(inner, width, bias=False)
        self.up = nn.Linear(width, 2 * n_hidden)
        self.down = nn.Linear(n_hidden, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        parts = self.ask(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4).contiguous()  # [B, heads, L, features]
        scores = query @ key.mT / query.shape[-1] ** 0.5  # [B, heads, L, L]
        attention = (scores + bias).softmax(-1)
        attended = (attention @ value).transpose(1, 2).flatten(2)  # [B, L, inner]
        x = x + self.dropout(self.merge(attended))
        gate, units = self.up(self.norm2(x)).chunk(2, -1)  # SwiGLU (Shazeer 2020)
        return x + self.dropout(self.down(F.silu(gate) * units))


class Model(nn.Module):
    sequence = True  # forward takes [B, L] to [B, L, vocab]

    def __init__(
        self,
        vocab: int,
        block_size: int = 32,  # The most characters of context
        emb_dim: int = 64,  # Size of a character's embedding, and of each block's output
        n_hidden: int = 128,  # Units in each block's feed-forward layer
        n_layers: int = 2,  # Blocks
        n_heads: int = 4,  # Attention heads in each block
        dropout: float = 0.0,  # Share of each layer's outputs dropped in training
        emb_dropout: float = 0.0,  # Share of embedding values dropped in training
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.emb_dropout = nn.Dropout(emb_dropout)
        self.positions = nn.Parameter(0.3 * torch.randn(block_size, emb_dim))
        self.blocks = nn.ModuleList(
            Block(emb_dim, n_hidden, n_heads, dropout) for _ in range(n_layers)
        )
        self.norm = nn.LayerNorm(emb_dim)
        self.output = nn.Linear(emb_dim, vocab)
        self.n_heads = n_heads

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        distance = places[:, None] - places  # [L, L], negative for what comes later
        # Each head discounts distance at its own rate (Press et al. 2022), and none looks ahead.
        rates = 2 * 0.35 ** torch.arange(self.n_heads, device=tokens.device)[:, None, None]
        bias = (-rates * distance).masked_fill(distance < 0, -torch.inf)
        x = self.emb_dropout(self.embedding(tokens) + self.positions[: len(places)])
        for block in self.blocks:
            x = block(x, bias)
        return self.output(self.norm(x))  # [B, L, vocab]
