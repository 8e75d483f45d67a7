"""A user's program for release 1e0259e, which passes there. Never edit it to suit a change."""

import json
import subprocess
import sys
from pathlib import Path

import lmexp

SMALL = ["data.path=words.txt", "emb_dim=2", "n_hidden=8", "evals=1", "wandb.mode=disabled"]
for name, text in {
    "optimizers/heavy.py": """
import torch

def optimizer(model, lr: float = 0.05, momentum: float = 0.9, eps: float = 0.0):
    return torch.optim.SGD(model.parameters(), lr, momentum, dampening=eps)
""",
    "schedules/ramp.py": """
def schedule(progress, floor: float = 0.1):
    return 1 - (1 - floor) * progress
""",
    "losses/scaled.py": """
import torch.nn.functional as F

def loss(logits, targets, scale: float = 1.0):
    plain = F.cross_entropy(logits, targets)
    return scale * plain, {"plain": plain}
""",
}.items():
    Path(name).parent.mkdir()
    Path(name).write_text(text)


def read(*words):
    command = [sys.executable, "-m", "lmexp", *words, "--format", "json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


# A series of challenges
SERIES = [*SMALL, "name=ideas", "steps=100"]
first = lmexp.run_challenge(*SERIES, lr=0.002, store="st")
assert first.outcome == "first" and first.champion is None and first.held
better = lmexp.run_challenge(*SERIES, lr=0.2, store="st")
assert better.outcome == "better" and better.champion == first.run
assert 0 < better.gain_low < better.gain < better.gain_high
assert better.differences["lr"] == (0.002, 0.2) and better.scored and better.champion_scored
worse = [sys.executable, "-m", "lmexp.challenge", *SERIES, "lr=0.001", "store=st"]
assert subprocess.run(worse, capture_output=True).returncode == 3
outcomes = [challenge.outcome for challenge in lmexp.load_challenges("ideas", "st")]
assert outcomes == ["first", "better", "worse"], outcomes
listed = read("challenges", "--name", "ideas", "--store", "st")
FIELDS = """outcome lines gain gain_low gain_high run val_nll held cliff champion differences sweep
    scored champion_scored fresh"""
assert set(FIELDS.split()) <= listed[1].keys() and listed[1]["run"] == better.run
assert lmexp.load_model("champion:ideas", "st").id == better.run

# An optimizer, a schedule and a loss from files, with keyword settings
parts = {"optimizer": "heavy", "schedule": "ramp", "loss": "scaled", "optimizer_eps": 0.1}
sweep = lmexp.run_sweep(*SMALL, steps=20, momentum=[0.0, 0.9], floor=0.5, store="st", **parts)
runs = lmexp.load_runs("st", sweep=sweep).set_index("momentum")
assert set(runs.lr) == {0.05} and set(runs.floor) == {0.5} and set(runs.optimizer_eps) == {0.1}
assert abs(runs.val_nll[0.9] - 3.1041) < 0.001, runs.val_nll
assert lmexp.load_history("st", sweep=sweep)["loss/plain"].notna().any()
command = lmexp.show(runs.id[0.9], "st")["command"]
assert f"optimizer=heavy@{runs.id[0.9]}" in command and "data_id=" in command

# Words from Python, and a forecast from their sweep
words = Path("words.txt").read_text().split()
sweep = lmexp.run_sweep(
    *SMALL[1:], words=words, data={"split_seed": 1}, steps=[50, 100, 200, 400, 800], store="st"
)
assert lmexp.load_audit(store="st")["words"] == len(words)
ahead = lmexp.forecast({"steps": 1600}, sweep, store="st")
assert ahead.lines and ahead.as_dict() == read("forecast", "--at", "steps=1600", "--store", "st")

# Another project's table, whose loss is 2 + 4 / sqrt(width)
rows = ["width,seed,corpus,state,val/loss,accuracy"]
for width in (16, 32, 64, 128, 256, 512):
    for seed in range(3):
        loss = 2 + 4 / width**0.5 + 0.001 * ((seed + width // 32) % 3 - 1)
        rows.append(f"{width},{seed},c4,finished,{loss},{1 - loss / 4}")
rows += ["1024,0,c4,crashed,0.1,0.99", "16,0,wiki,finished,1.0,0.9"]
Path("runs.csv").write_text("\n".join(rows))
TABLE = {"table": "runs.csv", "keys": ["width"], "where": ["corpus=c4"]}
found = lmexp.recommend(metric="val/loss", eps=0.01, **TABLE)
assert found.settings == {"width": 512} and abs(found.val_nll - 2.1768) < 0.001, found
assert (
    lmexp.recommend(metric="accuracy", maximize=True, eps=0.001, **TABLE).settings["width"] == 512
)
(curve,) = lmexp.plateau("width", metric="val/loss", **TABLE)
assert [point.value for point in curve.values] == [16, 32, 64, 128, 256, 512]
OPTIONS = ["--table", "runs.csv", "--metric", "val/loss", "--where", "corpus=c4"]
ahead = read("forecast", *OPTIONS, "--at", "width=1024")
assert ahead["low"] < 2 + 4 / 1024**0.5 < ahead["high"] and abs(ahead["value"] - 2.125) < 0.01
print("all as released")
