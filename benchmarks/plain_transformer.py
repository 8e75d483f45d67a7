"""A plain script with the shape and defaults of makemore's transformer: the baseline.

`python -m benchmarks.plain_transformer FILE NLL SECONDS` trains on one thread until the validation
loss is below NLL or the time is up, and prints that loss and the seconds spent on training steps.
"""

import random
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

path, goal, limit = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
torch.set_num_threads(1)
torch.manual_seed(0)
words = Path(path).read_text().split()
random.Random(42).shuffle(words)
length = max(map(len, words)) + 1
tokens = torch.tensor(
    [[ord(c) - 96 for c in w] + [0] + [-1] * (length - len(w) - 1) for w in words]
)
train, val = tokens[: int(0.8 * len(words))], tokens[int(0.8 * len(words)) : int(0.9 * len(words))]

layers = [
    nn.TransformerEncoderLayer(64, 4, 256, 0.0, "gelu", batch_first=True, norm_first=True)
    for _ in range(4)
]
characters, places = nn.Embedding(27, 64), nn.Embedding(length, 64)
head = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 27, bias=False))
parameters = nn.ModuleList([characters, places, *layers, head]).parameters()
optimizer = torch.optim.AdamW(parameters, 5e-4, (0.9, 0.99), weight_decay=0.01)
mask = nn.Transformer.generate_square_subsequent_mask(length)


def loss(targets: torch.Tensor) -> torch.Tensor:
    x = characters(F.pad(targets.clamp(min=0), (1, -1))) + places.weight
    for layer in layers:
        x = layer(x, mask, is_causal=True)
    return F.cross_entropy(head(x).flatten(0, 1), targets.flatten(), ignore_index=-1)


seconds, score = 0.0, torch.inf
while score > goal and seconds < limit:
    began = time.perf_counter()
    for _ in range(500):
        optimizer.zero_grad()
        loss(train[torch.randint(len(train), (32,))]).backward()
        optimizer.step()
    seconds += time.perf_counter() - began
    with torch.no_grad():
        score = loss(val).item()
print(score, seconds)
