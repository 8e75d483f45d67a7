"""Words of a wanted shape, and a folder that draws them without lmexp."""

import re
import sys
from pathlib import Path

import pytest
from conftest import NAMES, cli, latest, run, train

import lmexp
from lmexp import LmexpError


def test_constraints_draw_whole_words_again_and_never_cut(stored):
    Path("w.txt").write_text("ab\nwxyz\nklmnopq\n" * 200)
    train("data.path=w.txt", "store=toy", "steps=2000")
    toy = lmexp.load_model(store="toy")
    assert set(toy.sample(30, seed=0, top_k=3, max_length=5)) >= {"ab", "wxyz", "klmno"}
    assert toy.sample(30, seed=0, temperature=0.3, min_length=3, max_length=5) == ["wxyz"] * 30
    words = cli("sample", "--ends-with", "IA", "--match", "^[a-m].*n", "--novel").stdout.split()
    assert len(words) == 20 and all(re.fullmatch("[a-m].*n.*ia", word) for word in words)
    assert not {*words} & {*NAMES}


def test_cutting_is_counted_and_what_it_advises_gives_whole_words(stored):
    whole = lmexp.load_model().sample(400, seed=1)
    done = cli("sample", "-n", 400, "--seed", 1, "--max-length", 5)
    assert done.stdout.split() == [word[:5] for word in whole]
    cut, pattern = re.search(r"characters: (\d+) of 400. --match '(.*)'", done.stderr).groups()
    assert int(cut) == pytest.approx(sum(len(word) > 5 for word in whole), rel=0.1)
    again = cli("sample", "--max-length", 5, "--match", pattern)
    assert len(again.stdout.split()) == 20 and "Cut" not in again.stderr


def test_constraints_that_cannot_be_met_end_with_how_many_were_found(stored):
    assert "Found only 0 words of 900,000" in cli("sample", "-n", 900_000, "--match", "7").stderr
    for fault, message in {"--match=(": "no regular", "--min-length=65": "below 65"}.items():
        with pytest.raises(LmexpError, match=message):
            cli("sample", fault)


def test_samples_of_several_lines_are_told_apart():
    train("data.kind=text")
    assert len(re.findall(r"^--- sample \d ---$", cli("sample", "-n", 3).stdout, re.M)) == 3


@pytest.mark.parametrize(
    "settings",
    [
        "model=mlp",
        "model=gru n_hidden=16",
        "model=transformer n_hidden=16 emb_dim=16 block_size=6 data.kind=text",
        "model=wavenet n_hidden=16 data.kind=text data.unit=word",
    ],
)
def test_an_export_prints_samples_that_follow_its_data(settings):
    Path("w.txt").write_text("abc\nxy\n" * 500)
    train("data.path=w.txt", "optimizer=adamw", "lr=0.01", "evals=1", *settings.split())
    cli("export", "out")
    words = run([sys.executable, "out/load.py"]).stdout.split()
    assert len(words) >= 20 and sum(word in ("abc", "xy") for word in words) > 0.7 * len(words)
    with pytest.raises(LmexpError, match="Name the folder"):
        cli("export", latest())


def test_rm_names_the_runs_that_started_from_the_one_it_removes():
    train()
    parent = latest()
    train(f"init_from={parent}")
    assert f"by init_from: {latest()}." in cli("rm", parent, "--yes").stderr
