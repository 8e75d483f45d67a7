"""Installed as hydra_plugins/lmexp_plugin.py, the only place Hydra takes plugins from."""

from lmexp.launch.plugins import Launcher, Sweeper

__all__ = ["Launcher", "Sweeper"]
