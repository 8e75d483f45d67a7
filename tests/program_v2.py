"""A user's program for release 7c98a09, which passes there. Never edit it to suit a change."""

import json
import subprocess
import sys
from pathlib import Path

import lmexp
from lmexp import figures

SMALL = ["data.path=words.txt", "steps=100", "evals=2", "wandb.mode=disabled"]
Path("models").mkdir()
Path("models/mine.py").write_text("""
from torch import nn

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 2, width: int = 4, loss: str = "plain"):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(vocab, width), nn.Flatten(), nn.Linear(block_size * width, vocab)
        )

    def forward(self, context):
        return self.layers(context)
""")


def read(*words):
    command = [sys.executable, "-m", "lmexp", *words, "--format", "json", "--store", "st"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


sweep = lmexp.run_sweep("model=mlp,mine", "seed=0,1", "loss=odd", "name=pair", *SMALL, store="st")
runs = lmexp.load_runs("st", sweep="pair")
assert {"sweep", "date", "source", "width", "grad_clip", "data.folds", "average"} <= set(runs)
means = runs.groupby("model").val_nll.mean()
assert abs(means["mlp"] - 2.6779) < 0.001 and abs(means["mine"] - 3.1266) < 0.001, means
SWEEPS = "id name date data runs best_val_nll bytes command"
assert list(lmexp.load_sweeps("st")) == SWEEPS.split()

found = lmexp.recommend(sweep, store="st")
FIELDS = "run settings command val_nll settled reason summary loss loss_high keys next_command"
assert set(FIELDS.split()) <= found.as_dict().keys() and found.as_dict() == read("recommend")
assert found.settings["model"] == "mlp" and found.lines[0] == found.summary
assert abs(found.val_nll - means["mlp"]) < 1e-6

mine = runs.id[runs.model == "mine"].iloc[0]
both = lmexp.compare(mine, sweep, store="st")
FIELDS = "a b differences a_nll b_nll gain gain_low gain_high a_better b_better"
assert set(FIELDS.split()) <= both.as_dict().keys() and both.gain_low < both.gain < both.gain_high
assert both.differences["model"] == ("mine", "mlp") and "source" in both.differences
(curve,) = lmexp.plateau("model", store="st")
assert curve.winner == "mlp" and {"harm", "diverged"} <= vars(curve.values[0]).keys()

shown = lmexp.show(mine, "st")
assert {"settings", "provenance", "sweeps", "command"} <= shown.keys() and shown["sweeps"] == [
    sweep
]
model = lmexp.load_model(mine, "st", data=Path("words.txt"), trust_source=True)
(score,) = model.score(["emma"])
assert len(score.tokens) == 5 and abs(sum(model.next_probs("em").values()) - 1) < 1e-5
assert len(lmexp.evaluate(model, lmexp.load_model(store="st"), split="test")["members"]) == 2
model.export("exported")
assert {"model.py", "load.py", "config.json"} < {file.name for file in Path("exported").iterdir()}
for draw in (figures.by_key, figures.activations, figures.gradients, figures.update_ratios):
    assert draw(sweep, store="st").get_axes()
print("all as released")
