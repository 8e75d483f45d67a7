"""A user's program for release 83eded2, which passes there. Never edit it to suit a change."""

import json
import subprocess
import sys

import lmexp
from lmexp import LmexpError, figures

SMALL = ["data.path=words.txt", "steps=300", "n_hidden=20", "wandb.mode=disabled"]


def command(*words):
    return subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True).stdout


def read(*words):
    return json.loads(command("lmexp", *words, "--format", "json", "--store", "st"))


command("lmexp.train", "-m", "block_size=1,2", "emb_dim=2,4", *SMALL, "workers=1", "store=st")
sweep = lmexp.run_sweep("block_size=1,2", "emb_dim=2,4", "seed=0,1", *SMALL, store="st")
assert sweep.startswith("block_size+emb_dim-")

runs = lmexp.load_runs("st", sweep=sweep)
DEFAULTS = {"task": "train", "n_layers": 1, "activation": "tanh", "batchnorm": False, "dropout": 0}
DEFAULTS |= {"emb_dropout": 0, "direct": False, "init_scale": None, "optimizer": "sgd", "lr": 0.1}
DEFAULTS |= {"weight_decay": 0, "beta1": 0.9, "beta2": 0.99, "schedule": "step", "warmup": 0}
DEFAULTS |= {"batch_size": 32, "evals": 20, "data.split": "random", "data.split_seed": 42}
DEFAULTS |= {"data.lowercase": True, "finder.steps": 1000, "engine": "fused", "device": "cpu"}
FIELDS = "id status data_id n_params flops train_nll val_nll best_val_nll best_step suggested_lr"
first = read("runs", "--sweep", sweep[:-2])[0]
assert DEFAULTS.items() <= first.items() and {*FIELDS.split(), "seconds", "note"} <= first.keys()
assert len(runs) == 8 and list(runs.columns) == list(first)
assert first["n_params"] == 681 and abs(first["val_nll"] - 2.8262) < 0.001
history = lmexp.load_history("st", sweep="block_size+emb_dim")
assert {"id", "step", "lr", "batch_loss", "train_nll", "val_nll", "saturated_1"} <= set(history)

curves = lmexp.plateau("block_size", sweep, eps=0.5, store="st")
assert [curve.as_dict() for curve in curves] == read("plateau", "block_size", "--eps", "0.5")
curve = curves[0]
assert (curve.key, curve.fixed, curve.plateau, curve.winner) == (
    "block_size",
    {"emb_dim": 2},
    1,
    None,
)
assert curve.ordered and not curve.provisional and curve.eps == 0.5 and curve.settle is None
assert curve.data_id == first["data_id"] and "Returns diminish" in curve.summary
POINT = "value val_nll val_margin train_nll seeds tuned gain gain_at gain_low gain_high verdict"
assert {*POINT.split(), "step_gain", "step_margin"} <= vars(curve.values[0]).keys()

model = lmexp.load_model(None, "st", data="words.txt")
assert model.id == runs.id[runs.val_nll.idxmin()] and abs(model.nll() - runs.val_nll.min()) < 1e-5
assert model.weights["C"].shape == (len(model.alphabet) + 1, model.settings["emb_dim"])
assert len(model.example_nll("test")) == model.data.size("test")
controls = {"prefix": "a", "temperature": 0.8, "top_k": 9, "seed": 1, "max_length": 9}
flags = [f"--{key.replace('_', '-')}={value}" for key, value in controls.items()]
printed = command("lmexp", "sample", model.id[:6], "-n", "5", "--novel", *flags, "--store", "st")
assert printed.decode().split() == model.sample(5, novel=True, **controls)

scores = read("eval", model.id, "--split", "test", "--mix-ngram", "--data", "words.txt")
SCORES = "id split nll examples perplexity seen unseen by_position ngram_nll mixed_nll"
assert {*SCORES.split(), "network_weight"} <= scores.keys() and scores["id"] == model.id
assert lmexp.load_audit(model.id, "st")["baselines"]["ngram"] < first["val_nll"]

for figure in [
    figures.plateau("block_size", sweep, eps=0.02, store="st"),
    figures.heatmaps(sweep, rows="block_size", columns="emb_dim", eps=0.02, store="st"),
    *(draw(sweep, store="st") for draw in (figures.frontier, figures.learning_curves)),
    figures.diagnostics(sweep, store="st"),
    figures.embeddings(model.id, store="st"),
]:
    assert figure.get_axes()
for mistake in (lambda: lmexp.run_sweep("block_size=0"), lambda: figures.finder(store="st")):
    try:
        mistake()
        sys.exit("a mistake went unnoticed")
    except LmexpError:
        pass
print("all as released")
