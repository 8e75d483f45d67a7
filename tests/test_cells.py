"""A class from a notebook is written out with the very values that it has there."""

import importlib
import linecache
import os
import sys
from pathlib import Path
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


HELPER = "class C:\n    sizes = [1]\n    _gain = 1\n    act = nn.Tanh\n    def f(self): return 1"
FACTORY = """
def make(width):
    def f(width=width): return width
    return f
f, width = make(1), 2
"""


@pytest.mark.parametrize(
    ("cells", "value", "path"),
    [
        ([HELPER, "C.sizes.append(2)"], "C", r"C.sizes\[1\]"),
        ([HELPER, "C._gain = 2"], "C", "C._gain"),
        ([HELPER, "C.act = nn.ReLU"], "C", "C.act"),
        ([HELPER + "\n    def g(self): pass", "def f(self): return 2\nC.f = f"], "C", "C.f"),
        ([HELPER, "C.__len__ = lambda self: 2"], "C", "C.__len__"),
        (["def f(): return getattr(f, 'gain', 1)", "f.gain = 2"], "f()", "f.gain"),
        ([FACTORY], "f()", r"f\(width=...\)"),
    ],
)
def test_a_change_that_the_text_would_lose_is_refused(cells, value, path, notebook):
    with pytest.raises(LmexpError, match=f"{path} is not what the text"):
        part_of("model", notebook(*cells, value=value))


ORDINARY = """
import abc, enum, functools, logging
class Kind(enum.Enum):
    SOFT = 1
    def twice(self): return 2 * self.value
class Base(nn.Module, abc.ABC):
    mask = torch.ones(2, 2).tril()
    log = logging.getLogger(__name__)
    acts = {"tanh": torch.tanh, "own": lambda x: x, Kind.SOFT: nn.GELU()}
    def __init__(self, act=nn.ReLU(), kind=Kind.SOFT, *, limit=math.nan): super().__init__()
    @staticmethod
    def a(x=1): return x
    @classmethod
    def b(cls): return 1
    @property
    def c(self): return 1
    @functools.cached_property
    def d(self): return 1
    @torch.no_grad()
    def e(self, x=2): return cached(x)
@functools.cache
def cached(x): return x
Base().e(), Base().d
"""


def test_an_ordinary_class_that_has_been_used_is_not_refused(notebook):
    model = notebook(ORDINARY, value="Base().e()")
    with isolation.isolated():
        assert value_in(execute(part_of("model", model).source).Model) == "2"


SETTINGS = """
import dataclasses, logging, random, time
from pathlib import Path
@dataclasses.dataclass
class Config:
    depth: int = 1
WIDTH, config = 4, Config()
HERE, BEGAN, LUCK = Path(__file__).parent, time.time_ns(), random.random()
log = logging.getLogger(__name__)
"""


@pytest.fixture
def my_settings(monkeypatch):
    Path("my_settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield importlib.import_module("my_settings")
    del sys.modules["my_settings"]


@pytest.mark.parametrize("name", ["WIDTH", "config.depth", "Config.depth"])
def test_a_value_that_was_set_in_an_imported_file_is_refused(name, notebook, my_settings):
    assert part_of("model", notebook("import my_settings", value=f"my_settings.{name}"))
    changed = notebook(f"my_settings.{name} = 8", value=f"my_settings.{name}")
    with pytest.raises(LmexpError, match=f"my_settings.{name} is otherwise in this Python"):
        part_of("model", changed)


def test_an_edit_to_an_imported_file_needs_no_reload(notebook, my_settings):
    Path("my_settings.py").write_text("WIDTH = 8")
    os.utime(my_settings.__cached__, (0, 0))  # the clock may not have ticked since the import
    model = notebook("import my_settings", value="my_settings.WIDTH")
    with isolation.isolated():
        assert value_in(execute(part_of("model", model).source).Model) == "8"
