"""A store that release 1e0259e wrote, from store_v3_inputs and the tests' words.txt."""

import shutil
from pathlib import Path

import pytest
from conftest import cli, follow, launch, loaded, report, train

import lmexp
from lmexp import LmexpError
from lmexp.store import Store, SweepKind

HERE = Path(__file__).parent
SHAPE = "emb_dim=2", "n_hidden=4", "block_size=2", "evals=1"
BOOK_WITH_LICENCE, BOOK, HINDI = "ba3830216894", "f9aacc9e1b01", "ecb184821f94"
MISREAD = {
    "book": "kept the licence",
    "hindi": "cut words at combining marks",
    "dictionary": "kept the count and the flags",
}


@pytest.fixture(autouse=True)
def project(here):
    shutil.copytree(HERE / "store_v3", "runs")
    shutil.copytree(HERE / "store_v3_inputs", here, dirs_exist_ok=True)


def first_run(sweep):
    return Store("runs").sweep(sweep).stages["grid"][0]


def test_it_opens_whole():
    runs = lmexp.load_runs()
    assert len(runs) == 16 and set(runs.status) == {"finished"} and "data.legacy" not in runs
    assert set(lmexp.load_history().id) == set(runs.id)
    for run in runs[runs["data.path"] == "words.txt"].itertuples():
        assert lmexp.load_model(run.id).nll() == pytest.approx(run.val_nll)
    for sweep in lmexp.load_sweeps().id:
        assert loaded("runs", "--sweep", sweep)
    assert lmexp.recommend("book").run in (BOOK, BOOK_WITH_LICENCE)
    assert "optimizer=heavy@3978d1f9add7" in lmexp.show("champion:ideas")["command"]


def test_its_series_keeps_its_verdicts_and_takes_another_challenge():
    first, second = lmexp.load_challenges("ideas")
    assert (first.outcome, second.outcome) == ("first", "better")
    assert second.gain == pytest.approx(0.209, abs=0.001)
    assert "heavy" in report()
    settings = *SHAPE, "data.path=words.txt", "name=ideas", "steps=20", "lr=0.001"
    optimizer = Path("optimizers/heavy.py")
    champions_text = optimizer.read_text()
    optimizer.write_text("# an edit")
    third = lmexp.run_challenge(*settings, "trust_source=true", "revert=true", "max_cost=99")
    assert (third.outcome, third.champion) == ("worse", second.run)
    assert optimizer.read_text() == champions_text
    assert "has had 3 challenges, under max_cost=99" in cli("challenges").stdout
    assert loaded("compare", "first:ideas", "champion:ideas", "--split", "test")["gain_low"] > 0


@pytest.mark.parametrize(
    ("run_id", "text", "tokens", "log_prob", "sample"),
    [
        (HINDI, "बिल्ली दूध", 9, -28.602073, "म न म े ि । द ि ख ी ि त"),
        (BOOK_WITH_LICENCE, "an ode", 6, -20.079424, "GilPaa:dJKTJ"),
    ],
)
def test_a_model_of_misread_words_gives_what_its_release_gave(
    run_id, text, tokens, log_prob, sample
):
    model = lmexp.load_model(run_id)
    (score,) = model.score([text])
    assert len(score.tokens) == tokens and score.log_prob == pytest.approx(log_prob, abs=1e-4)
    assert model.sample(1, seed=0, max_length=12) == [sample]


@pytest.mark.parametrize("sweep", MISREAD)
def test_a_misread_run_is_not_repeated_and_the_reason_is_given(sweep):
    run_id = first_run(sweep)
    assert MISREAD[sweep] in follow(lmexp.show(run_id)["command"], status=1).stderr
    with pytest.raises(LmexpError, match=MISREAD[sweep]):
        cli("eval", run_id)
    assert len(lmexp.load_runs()) == 16


def test_a_misread_champion_is_not_challenged():
    settings = [*SHAPE, "name=hindi", "data.path=hindi.txt", "data.kind=text", "data.unit=word"]
    refusal = launch([*settings, "steps=10"], status=1, kind=SweepKind.CHALLENGE).stderr
    assert MISREAD["hindi"] in refusal
    assert len(lmexp.load_challenges("hindi")) == 1


def test_the_old_setting_is_refused_with_the_reason():
    assert "data.legacy is no longer a setting" in train("data.legacy=true", status=1).stderr


@pytest.mark.parametrize("sweep", ["unharmed", "book"])
def test_a_run_whose_file_was_read_rightly_is_repeated(sweep):
    stored = lmexp.show(Store("runs").sweep(sweep).stages["grid"][-1])
    follow(stored["command"])
    repeated = lmexp.show()
    assert repeated["data_id"] == stored["data_id"]
    assert repeated["val_nll"] == pytest.approx(stored["val_nll"], abs=1e-5)


def test_a_moved_or_edited_list_is_not_blamed_on_the_old_readers():
    Path("hindi.txt").unlink()
    with pytest.raises(LmexpError, match=r"hindi\.txt has moved"):
        cli("eval", HINDI)
    Path("words.txt").write_text("\n".join("abcdefghijklmnop"))
    with pytest.raises(LmexpError, match=r"needs its word list, and words\.txt has changed"):
        cli("eval", first_run("unharmed"))
