"""A transformer (Vaswani et al. 2017) in which each character attends to those before it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def rotate(x: Tensor) -> Tensor:
    """Rotary positions (Su et al. 2021). Each pair of features turns at its own speed along the
    word, so a query's product with a key depends on how far apart they are."""
    length, pairs = x.shape[-2], x.shape[-1] // 2
    speeds = torch.logspace(0, -2, pairs, device=x.device)
    angles = torch.arange(length, device=x.device)[:, None] * speeds
    points = torch.view_as_complex(x.unflatten(-1, (pairs, 2)))
    return torch.view_as_real(points * torch.exp(1j * angles)).flatten(-2)


class Block(nn.Module):
    def __init__(self, width: int, n_hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, inner = heads, 2 * heads * max(1, width // (2 * heads))  # whole pairs in a head
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.gather = nn.Linear(inner, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, n_hidden), nn.GELU(), nn.Linear(n_hidden, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.ask(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        (query, key), value = rotate(parts[:2]), parts[2]  # each [B, heads, L, features]
        found = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.gather(found.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.think(x))


class Model(nn.Module):
    sequence = True  # forward takes [B, L] to [B, L, vocab]

    def __init__(
        self,
        vocab: int,
        block_size: int = 32,  # The most characters of context
        emb_dim: int = 64,  # Size of a character's embedding, and of every block's output
        n_hidden: int = 192,  # Units in each block's feed-forward layer
        n_layers: int = 2,  # Blocks
        n_heads: int = 4,  # Attention heads in each block
        dropout: float = 0.0,  # Share of each layer's outputs dropped in training
        emb_dropout: float = 0.0,  # Share of embedding values dropped in training
    ) -> None:
        super().__init__()
        self.embedding, self.emb_dropout = nn.Embedding(vocab, emb_dim), nn.Dropout(emb_dropout)
        blocks = [Block(emb_dim, n_hidden, n_heads, dropout) for _ in range(n_layers)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(emb_dim))
        self.output = nn.Linear(emb_dim, vocab)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.emb_dropout(self.embedding(tokens))  # [B, L, emb_dim]
        return self.output(self.blocks(x))  # [B, L, vocab]
