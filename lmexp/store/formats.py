"""How records become the bytes of the store's files."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from lmexp.store.records import Run, Sweep

FORMAT = 3
Json = dict[str, Any]  # a file's content before it is checked
_RUN, _SWEEP = TypeAdapter(Run), TypeAdapter(Sweep)


def encode(content: Run | Sweep | Mapping[str, object]) -> bytes:
    if isinstance(content, Run):
        fields = _RUN.dump_python(content)
    else:
        fields = _SWEEP.dump_python(content) if isinstance(content, Sweep) else content
    return json.dumps({"format": FORMAT, **fields}, allow_nan=False).encode()
