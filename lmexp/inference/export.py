"""Write a stored model as a folder that loads with torch and safetensors alone."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import numpy as safetensors

from lmexp.data.sequences import TEXT_CONTEXT
from lmexp.errors import LmexpError, writing
from lmexp.models.family import Weights
from lmexp.parts.importer import package_of
from lmexp.store import Folder, Run, word_lists
from lmexp.store.disk import replace_file

if TYPE_CHECKING:
    from lmexp.models.network import Network


def export(run: Run, network: "Network", weights: Weights, folder: Folder) -> None:
    """Write the folder, unless that would change a file that is there."""
    contents = {}
    for name, content in _files(run, network, weights).items():
        if ".." in Path(name).parts:
            raise LmexpError(f"Run {run.id} names a file outside its folder. Train it again.")
        contents[Path(folder, name).expanduser()] = content

    with writing(folder):
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise LmexpError(f"{path} exists already. Export to a new folder.")
        for path, content in contents.items():
            replace_file(path, content)


def _files(run: Run, network: "Network", weights: Weights) -> dict[str, bytes]:
    vocabulary = word_lists.vocabulary_of(run)
    config = {
        "run": run.id,
        "alphabet": run.alphabet,
        "boundary": vocabulary.boundary,
        "lowercase": vocabulary.lowercase,
        "text_context": TEXT_CONTEXT,
        "arguments": {"vocab": network.vocab} | network.settings,
        "package": package_of(network.source.path),
        "seed": run.settings["seed"],
        "val_nll": run.val_nll,
    }
    files = {
        "model.py": network.source.text.encode(),
        "load.py": Path(__file__).with_name("standalone.py").read_bytes(),
        "config.json": json.dumps(config, indent=2).encode(),
        "weights.safetensors": safetensors.save(weights),
    }
    for path, text in network.source.imports:
        files[f"imports/{path}"] = text.encode()
    return files
