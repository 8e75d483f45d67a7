"""Load the model in this folder, with torch and safetensors alone.

`python load.py` prints samples, and `python load.py WORD ...` each word's log-probability. From
Python, `load()` gives the module for `sample(module)` and `log_prob(module, word)`. Token 0 is the
boundary, and item i of the alphabet in config.json is token i + 1.
"""

import json
import random
import re
import runpy
import sys
import unicodedata
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

HERE = Path(__file__).parent


def config() -> Any:
    return json.loads((HERE / "config.json").read_text("utf-8"))


def _seed(number: int) -> None:
    """For any random tensor that is not among the weights."""
    torch.manual_seed(number)
    random.seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number % 2**32)


def load() -> torch.nn.Module:
    about = config()
    sys.path.insert(0, str(HERE / "imports"))  # the other files that model.py imports
    with torch.random.fork_rng(devices=[]):
        _seed(0)
        kind = runpy.run_path(str(HERE / "model.py"), run_name=f"{about['package']}.model")["Model"]
        _seed(about["seed"])
        module = kind(**about["arguments"])
    module.load_state_dict(load_file(HERE / "weights.safetensors"))
    return module.eval()


@torch.no_grad()
def _next(module: torch.nn.Module, about: Any, before: list[int]) -> torch.Tensor:
    """The log-probability of each token after these."""
    sequence, reach = getattr(module, "sequence", False), about["arguments"].get("block_size") or 0
    start = -reach
    if sequence and about["boundary"]:  # a text is read in stretches that overlap by half
        length = reach or about["text_context"]
        stride = max(1, length // 2)
        start = max((len(before) - length) // stride + 1, 0) * stride
    found = module(torch.tensor([([0] * (1 if sequence else reach) + before)[start:]]))
    found = found["logits"] if isinstance(found, dict) else getattr(found, "logits", found)
    (logits,) = found[0] if isinstance(found, tuple | list) else found
    return (logits[-1] if sequence else logits).log_softmax(0)


def sample(module: torch.nn.Module, length: int = 300) -> str:
    """A word, or a text of this many tokens."""
    about, drawn = config(), list[int]()
    while len(drawn) < length:
        odds = _next(module, about, drawn).exp()
        odds[0] *= bool(drawn or about["boundary"])  # no list holds the empty word
        if not (token := int(odds.multinomial(1))) and not about["boundary"]:
            break
        drawn.append(token)
    tokens = [about["boundary"], *about["alphabet"]]
    return (" " if isinstance(about["alphabet"], list) else "").join(tokens[t] for t in drawn)


def log_prob(module: torch.nn.Module, word: str) -> float:
    """The natural log of the probability of a word with its end, or of a text. Where the tokens
    are words, put spaces between them all."""
    about = config()
    word = unicodedata.normalize("NFC", word.lower() if about["lowercase"] else word)
    numbers = {token: i for i, token in enumerate([about["boundary"], *about["alphabet"]])}
    if isinstance(about["alphabet"], list):
        tokens = [numbers.get(w, numbers["<unk>"]) for w in re.findall(r"\S+|\n", word)]
    elif unseen := set(word) - set(numbers):
        raise ValueError(f"The model never saw {sorted(unseen)}")
    else:
        tokens = [numbers[character] for character in word] + ([] if about["boundary"] else [0])
    return sum(float(_next(module, about, tokens[:i])[token]) for i, token in enumerate(tokens))


if __name__ == "__main__":
    model = load()
    torch.seed()
    for argument in sys.argv[1:]:
        print(argument, log_prob(model, argument))
    for _ in range(0 if sys.argv[1:] else 1 if config()["boundary"] else 20):
        print(sample(model))
