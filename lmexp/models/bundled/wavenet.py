"""A tree after WaveNet (van den Oord et al. 2016): each layer merges neighbours, two into one."""

from torch import Tensor, nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(
        self,
        vocab: int,
        block_size: int = 8,  # Characters of context; each doubling adds a layer
        emb_dim: int = 24,  # Size of a character's embedding
        n_hidden: int = 128,  # Units in each layer
        dropout: float = 0.0,  # Share of each layer's outputs dropped in training
        emb_dropout: float = 0.0,  # Share of embedding values dropped in training
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.emb_dropout = nn.Dropout(emb_dropout)
        self.dropout = nn.Dropout(dropout)
        depth = max(1, (block_size - 1).bit_length())  # log2, rounded up
        widths = [emb_dim] + [n_hidden] * (depth - 1)  # of each layer's inputs
        self.merges = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, n_hidden), nn.LayerNorm(n_hidden), nn.GELU())
            for width in widths
        )
        self.output = nn.Linear(n_hidden, vocab)

    def forward(self, context: Tensor) -> Tensor:
        x = self.emb_dropout(self.embedding(context))  # [B, block_size, emb_dim]
        for merge in self.merges:
            x = F.pad(x, (0, 0, x.shape[1] % 2, 0))  # the oldest may have no neighbour
            pairs = x.unflatten(1, (-1, 2)).flatten(2)  # half as many, each twice as wide
            x = self.dropout(merge(pairs))
        return self.output(x[:, 0])  # [B, vocab]
