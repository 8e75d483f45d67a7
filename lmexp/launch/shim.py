"""Installed as hydra_plugins/lmexp_plugin.py, the only place Hydra takes plugins from.

Every Hydra program imports this file, so it leaves lmexp's imports until they are needed.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("Launcher", "Sweeper"):
        raise AttributeError(name)
    from lmexp.launch import plugins

    return getattr(plugins, name)
