import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 3, emb_dim: int = 10, depth: int = 2):
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.first = nn.Linear(block_size * emb_dim, 8)
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(depth))
        self.output = nn.Linear(8, vocab)

    def forward(self, context):
        x = self.first(self.embedding(context).flatten(1))
        for block in self.blocks:
            x = x + torch.tanh(block(x))
        return self.output(x)
