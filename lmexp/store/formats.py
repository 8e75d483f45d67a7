"""How records become the bytes of the store's files. docs/store.md describes the files."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from lmexp.store.records import Run, Sweep

FORMAT = 3
Json = dict[str, Any]  # a file's content before it is checked
RUN_SCHEMA = TypeAdapter(Run)
SWEEP_SCHEMA = TypeAdapter(Sweep)


def encode(content: Run | Sweep | Mapping[str, object]) -> bytes:
    """Return a JSON file's bytes, marked with the format's version."""
    if isinstance(content, Run):
        fields = RUN_SCHEMA.dump_python(content)
    elif isinstance(content, Sweep):
        fields = SWEEP_SCHEMA.dump_python(content)
    else:
        fields = content
    return json.dumps({"format": FORMAT, **fields}, allow_nan=False).encode()
