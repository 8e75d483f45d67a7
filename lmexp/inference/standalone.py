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
    """Seed as lmexp did, for any random tensor that is not among the weights."""
    torch.manual_seed(number)
    random.seed(number)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(number % 2**32)


def load() -> torch.nn.Module:
    """Return the trained model, ready for evaluation."""
    about = config()
    sys.path.insert(0, str(HERE / "imports"))  # the other files that model.py imports
    with torch.random.fork_rng(devices=[]):
        _seed(0)
        definitions = runpy.run_path(str(HERE / "model.py"), run_name=f"{about['package']}.model")
        _seed(about["seed"])
        module: torch.nn.Module = definitions["Model"](**about["arguments"])
    module.load_state_dict(load_file(HERE / "weights.safetensors"))
    return module.eval()


def _is_text(about: Any) -> bool:
    """A model of running text has a boundary such as a line end. A list's is empty."""
    return bool(about["boundary"])


def _tokens_are_words(about: Any) -> bool:
    return isinstance(about["alphabet"], list)


def _context(about: Any, before: list[int], is_sequence_model: bool) -> list[int]:
    """Return the tokens that the model reads in order to predict the next one."""
    block_size = about["arguments"].get("block_size") or 0  # 0 is no limit
    if not is_sequence_model:
        padded = [0] * block_size + before
        return padded[-block_size:]
    padded = [0, *before]
    if not _is_text(about):
        return padded[-block_size:] if block_size else padded
    # A text is read in stretches that overlap by half.
    length = block_size or about["text_context"]
    stride = max(1, length // 2)
    stretch = max((len(before) - length) // stride + 1, 0)
    return padded[stretch * stride :]


def _logits_in(output: Any) -> Any:
    """A model may also return a loss, a hidden state or an object."""
    if isinstance(output, dict):
        return output["logits"]
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, tuple | list):
        return output[0]
    return output


@torch.no_grad()
def _next_log_probs(module: torch.nn.Module, about: Any, before: list[int]) -> torch.Tensor:
    """Return the log-probability of each token after these."""
    is_sequence_model = getattr(module, "sequence", False)
    batch = torch.tensor([_context(about, before, is_sequence_model)])
    logits: torch.Tensor = _logits_in(module(batch))[0]
    if is_sequence_model:
        logits = logits[-1]
    return logits.log_softmax(0)


def sample(module: torch.nn.Module, length: int = 300) -> str:
    """Draw a word, or a text of this many tokens."""
    about = config()
    is_word = not _is_text(about)
    drawn: list[int] = []
    while len(drawn) < length:
        probabilities = _next_log_probs(module, about, drawn).exp()
        if is_word and not drawn:
            probabilities[0] = 0  # no list holds the empty word
        number = int(probabilities.multinomial(1))
        if is_word and number == 0:
            break
        drawn.append(number)
    tokens = [about["boundary"], *about["alphabet"]]
    separator = " " if _tokens_are_words(about) else ""
    return separator.join(tokens[number] for number in drawn)


def _token_numbers(about: Any, text: str) -> list[int]:
    if about["lowercase"]:
        text = text.lower()
    text = unicodedata.normalize("NFC", text)
    number_of = {token: i for i, token in enumerate([about["boundary"], *about["alphabet"]])}
    if _tokens_are_words(about):
        return [number_of.get(word, number_of["<unk>"]) for word in re.findall(r"\S+|\n", text)]
    if unseen := set(text) - set(number_of):
        raise ValueError(f"The model never saw {sorted(unseen)}")
    numbers = [number_of[character] for character in text]
    if not _is_text(about):
        numbers.append(0)  # the end of the word
    return numbers


def log_prob(module: torch.nn.Module, word: str) -> float:
    """Return the natural log of the probability of a word with its end, or of a text.

    Where the tokens are words, put spaces between them all.
    """
    about = config()
    numbers = _token_numbers(about, word)
    total = 0.0
    for position, number in enumerate(numbers):
        total += float(_next_log_probs(module, about, numbers[:position])[number])
    return total


def main(words: list[str]) -> None:
    model = load()
    if words:
        for word in words:
            print(word, log_prob(model, word))
        return
    torch.seed()
    n_samples = 1 if _is_text(config()) else 20
    for _ in range(n_samples):
        print(sample(model))


if __name__ == "__main__":
    main(sys.argv[1:])
