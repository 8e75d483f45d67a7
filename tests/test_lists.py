"""Lists as they come: other formats, clutter, weights and the user's own splits."""

import bz2
import gzip
import json
import lzma
import re
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from conftest import NAMES, cli, loaded, spec_with, train

import lmexp
from lmexp.data import files
from lmexp.data.audit import warnings
from lmexp.data.corpus import read_list
from lmexp.data.sequences import Sequences
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.models import ngram

WORDS = ["zoë", "anne marie", "007", "null", *NAMES[:40]]
LINES = "\n".join(WORDS)


def source(**options):
    return spec_with().data.model_copy(update=options)


def read(name, content, **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_list(Path(name), source(**options))


def each(form):
    return "\n".join(
        form.format(word=w, n=i + 1, big=900 - i) for i, w in enumerate(WORDS) if w != "007"
    )


RECORDS = [{"name": word, "rank": i} for i, word in enumerate(WORDS)]
SAME = {
    "a.json": (json.dumps([*WORDS, None]), {}),
    "wrapped.json": (json.dumps({"about": "x", "names": WORDS}), {}),
    "two.json": (json.dumps({"towns": ["x"], "names": WORDS}), {"column": "names"}),
    "records.json": (json.dumps({"data": RECORDS}), {"column": "Name"}),
    "counts.json": (json.dumps(dict.fromkeys(WORDS, 3)), {"column": 0}),
    "a.jsonl": ("\n\n".join(map(json.dumps, RECORDS)), {"column": "name"}),
    "misnamed.txt": (json.dumps(WORDS), {"format": "json"}),
    "a.txt.gz": (gzip.compress(LINES.encode()), {}),
    "a.JSON.BZ2": (bz2.compress(json.dumps(WORDS).encode()), {}),
    "a.xz": (lzma.compress(LINES.encode()), {}),
    "joined.txt": (LINES.replace("null", "\ufeffnull"), {}),
    "years.csv": ("rank,2017\n" + "\n".join(f"1,{word}" for word in WORDS), {"column": 2017}),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_words_in_any_format(name):
    found = read(name, SAME[name][0], **SAME[name][1])
    assert found.words == WORDS and not found.warnings


def test_a_spreadsheet_and_a_zip():
    book = openpyxl.Workbook()
    for row in [["Names of 2017"], [], ["rank", "name"], *enumerate([*WORDS, 12])]:
        book.active.append(row)
    book.save("a.xlsx")
    assert read("a.xlsx", None, column="name").words == [*WORDS, "12"]
    with pytest.raises(LmexpError, match="0 'rank', 1 'name'"):
        read("a.xlsx", None)
    book.create_sheet("About", 0).append(["Exported yesterday"])
    book.save("b.xlsx")
    assert read("b.xlsx", None, column="name").words == [*WORDS, "12"]
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("folder/a.json", json.dumps(WORDS))
    assert read("a.zip", None).words == WORDS
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("README", "x")
    with pytest.raises(LmexpError, match="holds 2 files"):
        read("a.zip", None)


@pytest.mark.parametrize(
    ("form", "column"),
    [("{word:<14}{big:>6.2f}{n:>5}", 0), ("{word} {big}", 0), ("{big:>7} {word}", 1)],
)
def test_a_table_that_spaces_align_is_noticed_and_read(form, column):
    with pytest.raises(LmexpError, match=f"looks like a table.*{column} 'zoë'"):
        read("a.txt", each(form))
    assert read("a.txt", each(form), column=column).words == each("{word}").split("\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"name": "x", "rank": 1}', "0 'name', 1 'rank'"),
        ("a.json", '["a",\n"b" "c"]', "line 2: not JSON"),
        ("a.json", '"a"\n"b"', "data.format=jsonl"),
        ("a.json", '{"a": ["x"], "b": ["y"]}', "several lists: a, b"),
        ("a.json", '["\\ud800"]', "not valid text"),
        ("a.gz", gzip.compress(LINES.encode())[:-20], "Cannot read a.gz"),
        ("a.xlsx", "name", "not what its name"),
        ("a.txt.gz", gzip.compress(b"a\n" * 10**6), "over the limit"),
        ("a.txt", "It was the best of times, it was the worst of them\n" * 20, "data.kind=text"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10**6)
    with pytest.raises(LmexpError, match=message):
        read(name, content)


PLAIN = each("{word}")
CLUTTERED = {
    "a counter": (each("{big}. {word}"), "lines 1, 2"),
    "a tight counter": (each("{big}){word}"), "a counter"),
    "a count": (each("{word} ({big})"), "a count"),
    "bullets": (each("- {word}").replace("-", "*", 1), "a bullet"),
    "quotes": (each("'{word}'"), "quotes"),
    "markup": (f"<ul>\n{each('<li><b>{word}</b></li>')}\n</ul>", "markup"),
    "both": (each('* "{word}"'), "quotes"),
    "a banner": (f"Collected @ home\n2001.02.03\n\n{PLAIN}", "lines 1 to 2"),
    "a comment": (f"# names\nName\n{PLAIN}", "lines 1 to 2"),
    "a header": (f"First name\n{PLAIN}", "line 1"),
    "totals": (f"{PLAIN}\nTotal: 43", "line 44"),
}


@pytest.mark.parametrize("kind", CLUTTERED)
def test_clutter_is_named_with_the_setting_that_reads_the_file_properly(kind):
    content, named = CLUTTERED[kind]
    (warning,) = read("a.txt", content).warnings
    key, value = re.search(r"data\.(\w+)=(\w+)", warning).groups()
    mended = read("a.txt", content, **{key: json.loads(value)})
    assert named in warning and mended.words == PLAIN.split("\n") and not mended.warnings


def test_real_lists_with_digits_and_spaces_get_no_warning():
    odd = [
        "1-800-Flowers",
        "20th Century Fox",
        "3M",
        "7-Eleven",
        "'s-Hertogenbosch",
        "A & W",
        "Route 66",
    ]
    towns = [f"{name} on {other}" for name, other in pairwise(NAMES[:99])]
    for words in ([*odd, *NAMES], [*odd, *towns, "Total Wine"], [f"-{name}" for name in NAMES]):
        assert not read("a.txt", "\n".join(words)).warnings
    assert not warnings(load(source()))


def test_training_repeats_the_audits_warnings(here):
    (here / "words.txt").write_text("\n".join(f"<b>{name}</b>" for name in NAMES[:30] * 80))
    said = train("steps=1").stderr
    assert all(line in said for line in loaded("data", "words.txt")["warning"].splitlines())
    assert "data.strip=true" in said and "Every validation word is also in training" in said
    said = train("steps=1", "data.strip=true", "data.split=grouped").stderr
    assert said.count("Warning") == 1 and "too small to trust: 3 distinct words" in said
    assert "data.lowercase=false" in read("a.txt", "İzmir\nAydın").warnings[0]  # noqa: RUF001
    assert "data.kind=text" in read("a.txt", "It was the best of all times\n" * 20).warnings[0]


def test_weights_act_as_repeats_everywhere(here):
    counts = {name: 1 + 20 * name.startswith("a") for name in NAMES[::2]}
    (here / "counts.csv").write_text("name,n\n" + "\n".join(f"{w},{n}" for w, n in counts.items()))
    (here / "words.txt").write_text("\n".join(w for w, n in counts.items() for _ in range(n)))
    weighted = load(source(path="counts.csv", column="name", weight="n"))
    repeated = load(source(path="words.txt", split="grouped"))
    assert len(weighted.tokens) < len(repeated.tokens) / 3
    assert ngram.baselines(weighted)["bigram"] == pytest.approx(ngram.baselines(repeated)["bigram"])
    assert np.array_equal(weighted.by_word(1), repeated.by_word(1))
    rows = Sequences(weighted, "train")
    firsts = np.concatenate([rows.draw(0, step, 64)[0].targets[:, 0] for step in range(600)])
    share = np.mean([word[0] == "a" for word in repeated.words("train")])
    assert np.mean(firsts == 1) == pytest.approx(share, abs=0.03)

    train("data.split=grouped", "evals=1")
    (plain,) = loaded("runs")
    train("data.path=counts.csv", "data.column=name", "data.weight=n", "evals=1")
    (found,) = loaded("runs")
    for name in ("train_nll", "val_nll"):  # the batches differ
        assert found[name] == pytest.approx(plain[name], abs=0.03)
    scores = loaded("eval", "--mix-ngram")
    assert scores["nll"] == pytest.approx(found["val_nll"])
    assert scores["ngram_nll"] == pytest.approx(lmexp.load_audit()["baselines"]["ngram"])
    for count in ("many", "-1", '"1,234"', "1.234"):
        with pytest.raises(LmexpError, match=r"line 2.*no plain count"):
            read("a.csv", f"name,n\nann,{count}", column="name", weight="n")


def test_the_users_own_splits_are_kept(here):
    (here / "val.txt").write_text("zoë\nann\nbo")
    (here / "test.txt").write_text("cy\ndi")
    train("data.val_path=val.txt", "data.test_path=test.txt", "steps=1")
    data = lmexp.load_model().data
    assert sorted(data.words("train")) == sorted(NAMES)
    assert (data.words("val"), data.words("test")) == (["zoë", "ann", "bo"], ["cy", "di"])
    train("data.val_path=val.txt", "steps=1")
    with pytest.raises(LmexpError, match="no test split"):
        cli("eval", "--split", "test")
    only_test = load(source(path="words.txt", test_path="test.txt"))
    assert sorted(only_test.words("train") + only_test.words("val")) == sorted(NAMES)
