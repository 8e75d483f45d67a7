"""A gated layer, with layer norm and dropout."""

from torch import nn


class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 4):
        super().__init__()
        self.embedding = nn.Embedding(vocab, 12)
        self.norm = nn.LayerNorm(12 * block_size)
        self.up = nn.Linear(12 * block_size, 128)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(64, vocab)

    def forward(self, context):
        inputs = self.norm(self.embedding(context).flatten(1))
        gate, units = self.up(inputs).chunk(2, -1)
        return self.output(self.dropout(nn.functional.silu(gate) * units))
