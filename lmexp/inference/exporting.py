"""A run as a folder that needs nothing of lmexp."""

import json
from pathlib import Path

from safetensors import numpy as safetensors

from lmexp.data.sequences import TEXT_CONTEXT
from lmexp.data.vocabulary import Vocabulary
from lmexp.errors import LmexpError
from lmexp.models.family import Weights
from lmexp.models.network import Network
from lmexp.store.folder import Folder, replace_file
from lmexp.store.records import Run


def export(network: Network, run: Run, weights: Weights, folder: Folder) -> None:
    vocabulary = Vocabulary.of(run.alphabet, run.settings)
    config = {
        "run": run.id,
        "alphabet": run.alphabet,
        "boundary": vocabulary.boundary,
        "lowercase": vocabulary.lowercase,
        "text_context": TEXT_CONTEXT,
        "arguments": {"vocab": network.vocab} | network.settings,
        "seed": run.settings["seed"],
        "val_nll": run.val_nll,
    }
    files = {
        "model.py": network.source.text.encode(),
        "load.py": Path(__file__).with_name("standalone.py").read_bytes(),
        "config.json": json.dumps(config, indent=2).encode(),
        "weights.safetensors": safetensors.save(weights),
    }
    paths = {Path(folder, name).expanduser(): content for name, content in files.items()}
    try:
        for path, content in paths.items():
            if path.exists() and path.read_bytes() != content:
                raise LmexpError(f"{path} exists already. Export to a new folder.")
        for path, content in paths.items():
            replace_file(path, content)
    except OSError as error:
        raise LmexpError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
