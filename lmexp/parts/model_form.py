"""Say what keeps a file's class from being a model that lmexp can train, and how to adapt it."""

import inspect
from types import ModuleType

from lmexp.parts.kinds import KINDS
from lmexp.terminal import say_once

# Other trainers call these methods. In lmexp, each is a part of this kind.
_UNUSED_METHODS = {"loss": "loss", "configure_optimizers": "optimizer"}


def faults(module: ModuleType) -> list[str]:
    """Return all the faults at once, because someone else's model usually has several."""
    no_model = "It defines no model. Give it a `class Model(nn.Module)`."
    name = _name_of_likely_model(module)
    if name is None:
        return [no_model]
    model = getattr(module, name)
    _warn_of_unused_methods(name, model)

    parameters = inspect.signature(model).parameters
    problems = []
    if name != "Model":
        problems.append(no_model)
    if "vocab" not in parameters:
        needs = "an argument named vocab, and its settings as others"
        problems.append(f"{name}'s __init__ needs {needs}.")
    if not problems:
        return []
    if "block_size" not in parameters and not hasattr(model, "sequence"):
        problems.append(f"{name} needs a block_size setting, or `sequence = True`, or both.")
    return [*problems, _wrapper_advice(module, name)]


def _name_of_likely_model(module: ModuleType) -> str | None:
    """Return "Model", or else the name of the last torch module that the file defines."""
    from torch import nn

    last_name = None
    for name, value in vars(module).items():
        if not isinstance(value, type) or not issubclass(value, nn.Module):
            continue
        if name == "Model":
            return name
        if value.__module__ == module.__name__:
            last_name = name
    return last_name


def _warn_of_unused_methods(name: str, model: type) -> None:
    for method, kind in _UNUSED_METHODS.items():
        if hasattr(model, method):
            place = f"{KINDS[kind].folder}/NAME.py"
            say_once(f"Warning: {name}.{method} is not used. It goes in {place}.")


def _wrapper_advice(module: ModuleType, name: str) -> str:
    inner = "YourRenamedClass" if name == "Model" else name
    config_names = [key for key in vars(module) if key.endswith("Config")]
    config = config_names[0] if config_names else "Config"
    return f"""\
A few lines at the end of the file adapt a class of another form:

  class Model(nn.Module):
      sequence = True  # it predicts at every position

      def __init__(self, vocab: int, block_size: int = 32):
          super().__init__()
          self.inner = {inner}({config}(vocab_size=vocab, block_size=block_size))

      def forward(self, tokens):  # [B, L] -> [B, L, vocab]
          return self.inner(tokens)

If it is time-major, return self.inner(tokens.T).transpose(0, 1). If it gives every position only
when it has targets, return self.inner(tokens, tokens)."""
