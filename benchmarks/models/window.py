"""One hidden layer of 200 units over a window of characters."""

from torch import nn


class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 3, scale: float = 1.0, gelu: bool = False):
        super().__init__()
        self.embedding = nn.Embedding(vocab, 10)
        self.first = nn.Linear(10 * block_size, 200)
        self.act = nn.GELU() if gelu else nn.Tanh()
        self.output = nn.Linear(200, vocab)
        self.scale = scale

    def forward(self, context):
        hidden = self.act(self.first(self.embedding(context).flatten(1)))
        return self.scale * self.output(hidden)
