"""Refuse a script that ignores its seed, since every edit of it would look sure."""

import re
from collections import defaultdict
from collections.abc import Iterable

from lmexp.commands.mentions import Mentions
from lmexp.commands.template import Template
from lmexp.errors import LmexpError
from lmexp.store import Run
from lmexp.wording import listed

VARIABLE = "LMEXP_SEED"
SURELY_IGNORED = 3  # seeds with the very same output
_READ_IT = f'int(os.environ["{VARIABLE}"])'
_FIXED_SEED = re.compile(r"(?m)^[ \t]*([\w.]*(?:seed|seed_everything|default_rng)\()\d+(.*)$")
_WHY = "so every edit would look sure"


def refuse_without_a_seed(template: Template, mentions: Mentions) -> None:
    if "seed" in template.defaults or VARIABLE in mentions.words:
        return
    raise LmexpError(
        f"The command has no {{seed}}, and none of its files reads {VARIABLE}. All its runs "
        f"would have the same luck, {_WHY}. If the script has a flag for its seed, add that, "
        f"as in --seed {{seed}}. Otherwise {_line_to_add(mentions)}"
    )


def _line_to_add(mentions: Mentions) -> str:
    for path, text in mentions.reached.items():
        fixed = _FIXED_SEED.search(text)
        if fixed and path.endswith(".py"):
            number = text.count("\n", 0, fixed.start()) + 1
            needs = "" if re.search(r"(?m)^import os\b", text) else ", after `import os`"
            return f"make line {number} of {path}{needs}:\n  {fixed[1]}{_READ_IT}{fixed[2]}"
    return f"seed its random numbers from that variable, as in:\n  torch.manual_seed({_READ_IT})"


def seeds_without_effect(runs: Iterable[Run]) -> list[Run]:
    """Return the most seeds of one configuration, of a script on which no seed has had an effect.

    One configuration may have no use for its seed, as long as another of that script has.
    """
    scripts: dict[object, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run.script and run.trained:
            configuration = repr(run.settings | {"seed": None})
            scripts[run.provenance.source, *run.script.words][configuration].append(run)
    most: list[Run] = []
    for configurations in scripts.values():
        repeats = configurations.values()
        if all(len({run.metrics.printed for run in seeds}) == 1 for seeds in repeats):
            most = max([most, *repeats], key=len)
    return most if len(most) > 1 else []


def refuse_ignored_seed(runs: Iterable[Run]) -> None:
    alike = seeds_without_effect(runs)
    if len(alike) < SURELY_IGNORED:
        return
    seeds = listed(run.settings["seed"] for run in alike[:SURELY_IGNORED])
    raise LmexpError(
        f"The script gave the very same scores on seeds {seeds}, {_WHY}. If it prints only a few "
        "digits, have it print more. Otherwise seed all its random numbers, and remove any line "
        f"that fixes the seed later:\n  torch.manual_seed({_READ_IT})"
    )
