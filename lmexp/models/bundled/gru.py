"""A GRU (Cho et al. 2014): like the LSTM, with two gates for three and no separate memory."""

from torch import Tensor, nn


class Model(nn.Module):
    sequence = True  # forward takes [B, L] to [B, L, vocab]

    def __init__(
        self,
        vocab: int,
        emb_dim: int = 32,  # Size of a character's embedding
        n_hidden: int = 128,  # Units in each layer
        n_layers: int = 1,  # GRU layers
        dropout: float = 0.0,  # Share of each layer's outputs dropped in training
        emb_dropout: float = 0.0,  # Share of embedding values dropped in training
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.emb_dropout = nn.Dropout(emb_dropout)
        self.dropout = nn.Dropout(dropout)
        between_layers = dropout if n_layers > 1 else 0.0
        self.gru = nn.GRU(emb_dim, n_hidden, n_layers, batch_first=True, dropout=between_layers)
        self.output = nn.Linear(n_hidden, vocab)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.emb_dropout(self.embedding(tokens))  # [B, L, emb_dim]
        h, _ = self.gru(x)  # [B, L, n_hidden]
        return self.output(self.dropout(h))  # [B, L, vocab]
