"""A class from a notebook is written out with the very values that it has there."""

import linecache
import sys
from types import ModuleType

import pytest

from lmexp import LmexpError
from lmexp.parts import isolation
from lmexp.parts.cells import part_of
from lmexp.parts.loading import execute

IMPORTS = """
import math, torch, typing
from argparse import Namespace
from dataclasses import dataclass, field
from random import Random, gauss, random
from typing import Literal, Optional
from torch import nn
"""
MODEL = """
class Mine(nn.Module):
    def __init__(self, vocab: int, block_size: int = 2, {arguments}):
        super().__init__()
        self.value = {value}
"""
CONFIG = """
@dataclass
class Config:
    width: int = 4
    depth: Optional[int] = None
    sizes: list[int] = field(default_factory=list)
"""
DOUBLING = CONFIG + "    def __post_init__(self):\n        self.width *= 2\n"


@pytest.fixture
def notebook(monkeypatch):
    """Run cells as IPython does, which keeps their text in linecache."""
    module = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)

    def run(*cells, arguments="", value="None"):
        for text in [IMPORTS, *cells, MODEL.format(arguments=arguments, value=value)]:
            name = f"cell-{hash(text)}"
            monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
            exec(compile(text, name, "exec"), vars(module))
        return module.Mine

    return run


def value_in(model):
    with isolation.isolated():
        isolation.seed(0)
        return repr(model(vocab=3).value)


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ([], "random(), gauss(0, 1)"),
        (["LIMIT, DTYPE, KINDS = math.inf, torch.float32, {'a', 'b'}"], "LIMIT, DTYPE, len(KINDS)"),
        (["ACTS = {'relu': torch.relu, 'layer': nn.GELU}"], "ACTS['relu'].__name__, ACTS['layer']"),
        ([CONFIG], "Config(depth=2)"),
        ([CONFIG, "CONFIG = Config(sizes=[1])", "CONFIG.width = 9"], "CONFIG"),
        ([CONFIG, CONFIG.replace("4", "5")], "Config()"),
        ([CONFIG, "@dataclass\nclass Wide(Config):\n    width: int = 64"], "Wide()"),
        (["@dataclass(frozen=True, slots=True)\nclass C:\n    a: int = 1", "c = C(2)"], "c"),
        ([DOUBLING], "Config()"),
        (["class Config:\n    width = 4", "Config.width = 8"], "Config.width"),
        (["class C:\n    a = 4\n    def f(self): return self.a", "C.a = 8"], "C().f()"),
        (["args = Namespace(width=4)"], "args"),
    ],
)
def test_the_file_builds_what_the_notebook_builds(cells, value, notebook):
    model = notebook(*cells, value=value)
    with isolation.isolated():
        from_the_file = execute(part_of("model", model).source).Model
    assert value_in(from_the_file) == value_in(model)


def test_annotations_from_typing_validate_the_settings(notebook):
    arguments = "size: Optional[int] = None, act: Literal['a', 'b'] = 'a', norm: Norm = None, "
    arguments += "rate: Rate = 1.0, config: Config = Config()"
    aliases = "Norm = Optional[Literal['layer']]; Rate = float | None"
    part = part_of("model", notebook(CONFIG, aliases, arguments=arguments))
    given = {"block_size": 2, "size": 3, "act": "b", "norm": "layer", "rate": None}
    assert part.bound(given).settings() == given
    for wrong in ({"size": "big"}, {"act": "c"}, {"norm": "batch"}):
        with pytest.raises(LmexpError, match="is not valid"):
            part.bound(wrong)


@pytest.mark.parametrize(
    ("cells", "value", "message"),
    [
        (["draw = Random(0).gauss"], "draw(0, 1)", "draw, a method from another cell"),
        ([DOUBLING, "CONFIG = Config()"], "CONFIG", "CONFIG, a Config from another cell"),
        ([CONFIG, "CONFIG = Config(); CONFIG.more = 1"], "CONFIG", "CONFIG, a Config from"),
        ([CONFIG, "OLD = Config()", CONFIG], "OLD, Config()", "Two different things named Config"),
    ],
)
def test_a_value_that_would_come_back_otherwise_is_refused(cells, value, message, notebook):
    with pytest.raises(LmexpError, match=message):
        part_of("model", notebook(*cells, value=value))
