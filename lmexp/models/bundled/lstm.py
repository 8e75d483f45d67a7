"""An LSTM (Hochreiter and Schmidhuber 1997) that reads a whole word, one character at a time."""

from torch import Tensor, func, nn


class Model(nn.Module):
    sequence = True  # forward takes [B, L] to [B, L, vocab]

    def __init__(
        self,
        vocab: int,
        emb_dim: int = 32,  # Size of a character's embedding
        n_hidden: int = 128,  # Units in each layer
        n_layers: int = 1,  # LSTM layers
        dropout: float = 0.0,  # Share of each layer's outputs dropped in training
        emb_dropout: float = 0.0,  # Share of embedding values dropped in training
        weight_dropout: float = 0.0,  # Share of recurrent weights dropped in training
        tied: bool = False,  # Score tokens by their embeddings, which suits a vocabulary of words
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb_dim)
        self.emb_dropout = nn.Dropout(emb_dropout)
        self.dropout = nn.Dropout(dropout)
        self.weight_dropout = nn.Dropout(weight_dropout)  # Merity et al. 2018
        between_layers = dropout if n_layers > 1 else 0.0
        self.lstm = nn.LSTM(emb_dim, n_hidden, n_layers, batch_first=True, dropout=between_layers)
        self.narrow = nn.Linear(n_hidden, emb_dim) if tied else nn.Identity()
        self.output = nn.Linear(emb_dim if tied else n_hidden, vocab)
        if tied:
            self.embedding.weight = self.output.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.emb_dropout(self.embedding(tokens))  # [B, L, emb_dim]
        thinned = {
            name: self.weight_dropout(weight)
            for name, weight in self.lstm.named_parameters()
            if name.startswith("weight_hh")
        }
        h, _ = func.functional_call(self.lstm, thinned, x)  # [B, L, n_hidden]
        return self.output(self.narrow(self.dropout(h)))  # [B, L, vocab]
