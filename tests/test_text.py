"""Running text, by character and by word."""

import math
import random
import runpy
import zipfile
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from conftest import NAMES, cli, launch, loaded, report, spec_with, train

import lmexp
from lmexp.data.dataset import stream
from lmexp.data.splits import load
from lmexp.data.vocabulary import Vocabulary
from lmexp.launch.app import compose_spec
from lmexp.models import kneser_ney
from lmexp.stats import Band
from lmexp.stats.estimator import gain

TEXT = ("data.path=text.txt", "data.kind=text")


@pytest.fixture(autouse=True)
def text(here):
    rng, people = random.Random(0), [name.title() for name in NAMES[::12]]
    lines = [
        f"{rng.choice(people)} {rng.choice(['saw', 'met'])} {rng.choice(people)}, and left."
        for _ in range(1200)
    ]
    (here / "text.txt").write_bytes("\r\n".join([*lines, "Fin"]).encode())
    return "\n".join([*lines, "Fin"])


def data_of(**options):
    return load.__wrapped__(
        spec_with().data.model_copy(update={"path": "text.txt", "kind": "text"} | options)
    )


def test_a_text_is_split_in_order_with_its_case_and_line_ends(text):
    data = data_of()
    parts = ["".join(data.words(split)) for split in ("train", "val", "test")]
    assert "".join(parts) == text and len(parts[0]) == int(0.8 * len(text))
    words = data_of(unit="word")
    assert words.words("train")[3:8] == [",", "and", "left", ".", "\n"]
    assert words.words("test")[-1] == "<unk>" and words.scored_on != data.scored_on
    assert data_of(unit="word", min_count=1).words("test")[-1] == "Fin"


def test_brown_is_read_in_order_without_its_tags():
    with zipfile.ZipFile("brown.zip", "w") as archive:
        archive.writestr("brown/cb01", "\tB/nn 1/2/cd ./.\n" * 4)
        archive.writestr("brown/README", "not this")
        archive.writestr("brown/ca01", "\n\tThe/at Mr./np once/rb ./.\n" + "The/at Mr./np " * 3)
    overrides = ["data=brown", "data.path=brown.zip", "data.train_size=12", "data.val_size=6"]
    data = load(compose_spec(overrides).data)
    assert data.words("train")[:4] == ["The", "Mr.", "<unk>", "."] and data.vocab == 6
    assert data.words("test") == [".", "B", "1/2", "."]


def test_kneser_ney_is_what_its_formula_gives():
    data = data_of(unit="word")
    train_tokens, val = ([0, *data.tokens[data.spans[s]].tolist()] for s in ("train", "val"))
    pairs = Counter(pairwise(train_tokens))

    def level(counts, token, among, shorter):
        n = [max(1, Counter(counts.values())[k]) for k in range(5)]
        d = [0] + [
            np.clip(k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k], 0.1, k)
            for k in (1, 2, 3)
        ]
        spare = sum(d[min(counts[key], 3)] for key in among)
        own = counts[token] - d[min(counts[token], 3)]
        return (own + spare * shorter) / sum(counts[key] for key in among)

    continuations, expected = Counter(second for _, second in pairs), []
    for pair in pairwise(val[:21]):
        unigram = level(continuations, pair[1], list(continuations), 1 / data.vocab)
        expected.append(level(pairs, pair, [p for p in pairs if p[0] == pair[0]], unigram))
    *_, found = kneser_ney.by_order(data, "val", 2)
    assert found[:20] == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_sweeps_sampling_scoring_export_and_the_report_work_on_text(unit):
    done = train(
        "-m", *TEXT, f"data.unit={unit}", "model=mlp,lstm", "n_hidden=16", "steps=60", "evals=1"
    )
    assert ("perplexity" if unit == "word" else "bits per character") in done.stdout.split("\n")[1]
    for row in loaded("runs"):
        model, scores = lmexp.load_model(row["id"]), loaded("eval", row["id"], "--mix-ngram")
        assert (
            scores["nll"] == pytest.approx(row["val_nll"]) and scores["mixed_nll"] < scores["nll"]
        )
        passage = (
            " ".join(model.data.words("val")[:90])
            if unit == "word"
            else "".join(model.data.words("val")[:150])
        )
        (score,) = model.score([passage])
        tokens = [token.token for token in score.tokens]
        for i in (0, 1, 63, 64, 80):  # sampling reads what scoring read
            odds = model.next_probs((" " if unit == "word" else "").join(tokens[:i]))
            assert math.log(odds[tokens[i]]) == pytest.approx(score.tokens[i].log_prob, abs=1e-4)
        (drawn,) = model.sample(1, prefix="and left", seed=0, max_length=30)
        assert drawn.startswith("and left") and len(model.score(drawn)[0].tokens) == 30 + (
            2 if unit == "word" else 8
        )
        model.export(row["id"])
        exported = runpy.run_path(f"{row['id']}/load.py")
        assert exported["log_prob"](exported["load"](), passage) == pytest.approx(
            score.log_prob, rel=1e-5
        )
    assert loaded("score", "--file", "text.txt")[0]["nll"] > 0
    assert "Duplicates" not in cli("data", *TEXT, f"data.unit={unit}").stdout
    assert ("nearest neighbours" in report()) == (unit == "word")


def test_settle_and_tune_work_on_text_and_tokenisations_are_never_compared():
    small = ("optimizer=adamw", "lr=0.02", "n_hidden=16", "steps=400", "early_stop=true")
    train(
        *TEXT, "data.unit=word", "emb_dim=4,8", "block_size=1,2", "settle=true", "budget=3", *small
    )
    by_word = lmexp.recommend()
    assert "perplexity" in by_word.summary
    assert "A sample: " in launch([*TEXT, "budget=0.01", "n_hidden=8"], kind="tune").stdout
    with pytest.raises(lmexp.LmexpError, match=r"data\.unit is word in one"):
        lmexp.compare(by_word.run, "latest")


def test_intervals_from_blocks_cover_when_neighbouring_tokens_move_together():
    data = stream({"val": np.zeros(20_000)}, Vocabulary("", "\n"))
    rng, misses = np.random.default_rng(0), Counter()
    for _ in range(300):
        passages = np.repeat(rng.normal(0, 0.3, 201), 100)[rng.integers(100) :][:20_000]
        difference = passages + rng.normal(0, 0.5, 20_000)
        by_block = gain(
            {0: data.by_word(difference)}, {0: data.by_word(0)}, data.by_word(1), Band(0.01)
        )
        by_token = gain({0: difference}, {0: 0 * difference}, np.ones(20_000), Band(0.01))
        misses.update(blocks=by_block.low > 0, tokens=by_token.low > 0)
    assert misses["blocks"] <= 0.075 * 300 and misses["tokens"] > 0.25 * 300
