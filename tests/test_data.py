"""Word lists as people save them."""

import hashlib
import json
import os
import random
import threading
import unicodedata
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from conftest import NAMES, cli, lmexp_process, spec_with
from hypothesis import given, settings
from hypothesis import strategies as st

from lmexp.data import corpus, files
from lmexp.data.dataset import SPLITS
from lmexp.data.splits import from_words, load
from lmexp.data.windows import rank, windows
from lmexp.errors import LmexpError

WORDS = ["zoë", "anne marie", "st. john", "r2d2", "renée", *NAMES[:20]]
LINES = "\n".join(WORDS)
TABLE = "".join(f"{word.title()},F,{100 + i}\r\n" for i, word in enumerate(WORDS))


def source(**options):
    return spec_with().data.model_copy(update=options)


def words_of(spec):
    return corpus.read_list(files.locate(spec), spec).words


def read(content, name="list.txt", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return words_of(source(path=name, **options))


SAME = {
    "clean": (LINES, {}),
    "notepad": ("\ufeff" + LINES.replace("\n", "\r\n"), {}),
    "old mac": (LINES.replace("\n", "\r"), {}),
    "typed": ("\n\n" + "".join(f"  {word.upper()}\t \n \n" for word in WORDS), {}),
    "decomposed": (unicodedata.normalize("NFD", LINES), {}),
    "cp1252": (LINES.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (LINES.encode("utf-16"), {"encoding": "utf-16"}),
    "csv": ("\ufeffName,sex,count\r\n" + TABLE, {"column": "name"}),
    "tsv": (("name,sex,count\n" + TABLE).replace(",", "\t"), {"column": "name"}),
    "semicolons": (("name,sex,count\n" + TABLE).replace(",", ";"), {"column": "name"}),
    "titled": ("Names of 2017,,\n\nname,sex,count\n" + TABLE, {"column": "name"}),
    "no header": (TABLE, {"column": 0}),
    "skipped header": ("name,sex,count\n" + TABLE, {"column": 0, "skip_rows": 1}),
}
REFUSED = {
    "empty": (" \n\n", {}, "is empty"),
    "binary": (b"PK\3\4\0\0", {}, "binary"),
    "cp1252": (f"ann\n{LINES}".encode("cp1252"), {}, "line 2.*data.encoding"),
    "no such encoding": (LINES, {"encoding": "klingon"}, "no text encoding"),
    "table": ("name,sex,count\n" + TABLE, {}, "0 'name', 1 'sex', 2 'count'.*data.column"),
    "table without header": (TABLE, {}, "looks like a table"),
    "wrong column": ("name,sex,count\n" + TABLE, {"column": "nom"}, "no column 'nom'"),
    "header as a word": ("name,sex,count\n" + TABLE, {"column": 0}, "data.skip_rows=1"),
    "open quote": (f'name,sex,count\n{TABLE}"ann,F,1\n', {"column": "name"}, "line 27.*quotes"),
    "ragged": (f"name,sex,count\n{TABLE}a,b,F,1\n", {"column": "name"}, "line 27: 4 cells"),
    "long word": ("a" * 10_001, {}, "limit is 10,000"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_same_words_however_they_were_saved(kind):
    content, options = SAME[kind]
    assert read(content, **options) == WORDS


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(kind):
    content, options, message = REFUSED[kind]
    with pytest.raises(LmexpError, match=message):
        read(content, **options)


def test_every_cell_stays_text():
    cells = ["NA", "null", "nan", "007", "1e5", "TRUE", "=1+1", "a,b", 'say "hi"', "<b>", "$x$"]
    table = "id,name\n" + "".join('1,"{}"\n'.format(c.replace('"', '""')) for c in cells)
    assert read(table, "a.csv", column="name", lowercase=False) == cells


def test_whole_lines_on_request():
    assert read("Paris, Texas\nRome, Ohio", delimiter="none") == ["paris, texas", "rome, ohio"]


def test_what_is_no_word_list(here):
    with (here / "huge").open("wb") as huge:
        huge.truncate(files.MAX_FILE_BYTES + 1)
    for path, message in {"nowhere": "No such file", ".": "is a folder", "huge": "limit"}.items():
        with pytest.raises(LmexpError, match=message):
            load(source(path=path))
    with pytest.raises(LmexpError, match="Too few words"):
        from_words(["a", "b", "c"], 0)
    with pytest.raises(LmexpError, match="limit is 20,000"):
        from_words([chr(0x4E00 + i) for i in range(20_001)], 0)


def test_the_bundled_list_gets_the_published_split():
    words = files.BUNDLED.read_text().split()
    random.Random(42).shuffle(words)
    data = load(source())
    assert (len(words), data.vocab) == (32_469, 27)
    assert list(map(data.words, SPLITS)) == [words[:25975], words[25975:29222], words[29222:]]


def test_grouped_splits_share_no_word():
    data = from_words(NAMES * 2, 42, grouped=True)
    parts = [data.words(split) for split in SPLITS]
    assert sum(len(set(part)) for part in parts) == len(set(NAMES))
    assert sorted(word for part in parts for word in part) == sorted(NAMES * 2)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.text("ab. é語😀", min_size=1, max_size=9), min_size=10), st.integers(1, 40))
def test_windows_are_the_plain_sliding_window(words, block_size):
    data, expected = from_words(words, 0), []
    for word in data.words("train"):
        tokens = [0] * block_size + [data.alphabet.index(c) + 1 for c in word] + [0]
        expected += [tokens[i : i + block_size + 1] for i in range(len(word) + 1)]
    found = windows(data, "train", block_size)
    assert np.column_stack(found.examples(np.arange(len(expected)))).tolist() == expected
    assert len(found.contexts) == len({tuple(row[:-1]) for row in expected})


def test_a_list_is_fetched_once_and_its_hash_is_checked(here, monkeypatch):
    monkeypatch.setattr(files, "user_cache", lambda: here / "cache")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=here)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/words.txt"
        good = source(url=url, sha256=hashlib.sha256(Path("words.txt").read_bytes()).hexdigest())
        with pytest.raises(LmexpError, match=r"(?s)does not match.*data\.path"):
            words_of(source(url=url, sha256="0" * 64))
        assert words_of(good) == NAMES
        server.shutdown()
    assert words_of(good) == NAMES


def test_the_audit_counts_duplicates_and_their_leak(here):
    words = [*NAMES[:100], *NAMES[:100], "ñu"]
    (here / "a list, é.txt").write_text("\n".join(words), "utf-8")
    audit = json.loads(cli("data", "a list, é.txt", "--format", "json").stdout)
    data = from_words(words, 42)
    assert (audit["words"], audit["duplicates"]) == (201, 201 - len(set(words)))
    assert audit["also_in_train"]["val"] == sum(w in data.words("train") for w in data.words("val"))
    assert "ñ" in audit["rare"] and "too small to trust" in audit["warning"]


def test_text_is_utf8_in_any_locale_and_cannot_drive_the_terminal(here):
    (here / "words.txt").write_text(f"{LINES}\n\x1b[2j", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = lmexp_process("data", "words.txt", env=os.environ | ascii_only).stdout
    assert "éë" in output and "\\x1b" in output and "\x1b" not in output


@pytest.mark.parametrize("largest", [5, 2**53 - 1, 2**53, 2**62])
def test_keys_of_any_size_are_ranked(largest):
    keys = np.random.default_rng(0).choice([0, 3, largest - 1, largest], 1000)
    assert np.array_equal(rank(keys), np.unique(keys, return_inverse=True)[1])
