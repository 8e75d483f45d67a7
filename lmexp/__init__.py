"""Find where returns diminish for the character-level MLP language model."""

import lazy_loader

from lmexp import package

# The public names are listed in __init__.pyi. Each is imported at its first use, so that the
# commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
