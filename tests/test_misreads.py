"""Files that look like one thing and are another."""

import resource
import sys
from pathlib import Path

import pytest
from conftest import NAMES, cli, loaded, run, train

from lmexp import LmexpError
from lmexp.data.splits import load
from lmexp.launch.app import compose_spec

TEXT = "data.kind=text", "data.train_size=1.0", "data.val_path=val.txt"


def read(name, content, *settings):
    if content is not None:
        Path(name).write_text(content, "utf-8")
    Path("val.txt").write_text("ab ab ab\n" * 3)
    return load.__wrapped__(compose_spec([f"data.path={name}", *settings]).data)


@pytest.mark.parametrize("word", ["बिल्ली", "தமிழ்", "كَتَبَ", "می\u200cروم", "ọ̀rọ̀"])
def test_a_combining_mark_never_ends_a_word(word):
    data = read("t.txt", f"{word}, {word},\n", *TEXT, "data.unit=word")
    assert data.words("train") == [word, ",", word, ",", "\n"]


def test_tokens_are_split_at_white_space_only_and_words_point_to_them():
    line = " the u.s. firm 's <unk> is n't $ N \n"
    assert "data.unit=token" in read("t.txt", line * 9, *TEXT, "data.unit=word").warnings[0]
    data = read("t.txt", None, *TEXT, "data.unit=token")
    assert data.words("train") == [*line.split(), "\n"] * 9 and not data.warnings
    assert data.vocabulary.split("u.s. u.k.") == ["u.s.", "<unk>"]
    assert not read("t.txt", "It's so, isn't it, Mr. Oak?\n" * 9, *TEXT, "data.unit=word").warnings


def test_the_test_split_is_shown_beside_the_ngram():
    Path("t.txt").write_text("a b c d e\n" * 99)
    train("data.path=t.txt", "data.kind=text", "data.unit=token", "steps=1")
    assert loaded("eval", "--split", "test")["ngram_nll"] < 0.2
    assert "n-gram alone" in cli("eval", "--split", "test").stdout


@pytest.mark.parametrize(
    ("line", "word"), [("{} id7", "{}"), ("{} a long name", "{}"), ("{} west 12", "{} west")]
)
def test_one_space_parts_cells_when_asked_to_and_no_number_does(line, word):
    content = "\n".join(line.format(name) for name in NAMES[:30])
    data = read("w.smi", content, "data.delimiter=space", "data.column=0")
    assert data.known == {word.format(name) for name in NAMES[:30]}


def book(text):
    mark = "*** {} OF THE PROJECT GUTENBERG EBOOK ODE ***\n"
    return f"Title: Ode\n{mark.format('START')}{text}{mark.format('END')}The licence.\n"


@pytest.mark.parametrize("skipped", [0, 2])
def test_a_books_licence_is_no_part_of_it(skipped):
    data = read("b.txt", book("one\n") + book("two\n"), *TEXT, f"data.skip_rows={skipped}")
    assert "".join(data.words("train")) == "one\ntwo\n"


def test_fasta_gives_its_sequences_or_is_named():
    content = "".join(f">p{i}\n{name}\n{name}\n" for i, name in enumerate(NAMES[:30]))
    assert read("p.fasta", content).known == {2 * name for name in NAMES[:30]}
    assert read("p.txt", content).id == read("p.fasta", None).id
    assert "data.format=fasta" in read("p.txt", content + "ACGT 1234").warnings[0]


def test_lower_casing_that_merges_words_is_named_and_a_capital_is_not():
    rings = [f"{'C' * n}{ring}" for n in range(1, 9) for ring in ("c1ccccc1", "C1CCCCC1")]
    assert "data.lowercase=false" in read("m.smi", "\n".join(rings)).warnings[0]
    assert not read("n.txt", "\n".join([*NAMES[:30], *map(str.title, NAMES[:30])])).warnings


def test_a_folder_is_its_files_and_two_paths_are_never_the_last():
    Path("all").mkdir()
    for name, words in {"b.txt": NAMES[20:50], "a.txt": NAMES[:20], ".hidden": ["x"]}.items():
        Path("all", name).write_text("\n".join(words))
    assert read("all", None).id == read("one.txt", "\n".join(NAMES[:50])).id
    assert "".join(read("all", None, *TEXT).words("train")) == "\n".join(NAMES[:50])
    with pytest.raises(LmexpError, match="put them in a folder"):
        cli("data", "all/a.txt", "all/b.txt")
    Path("all/README.md").write_text("About these")
    with pytest.raises(LmexpError, match=r"several kinds of file \(.md and .txt\)"):
        read("all", None)


def test_a_column_can_be_a_text_of_any_length_and_a_lone_one_needs_no_name():
    poem = "a line,\n" * 20_000 + "the end"
    table = f'title,poem\nOde,"{poem}"\nLay,short\n'
    assert "data.column" in read("p.csv", table, *TEXT).warnings[0]
    Path("val.csv").write_text("poem\nabab")
    data = read("p.csv", None, *TEXT, "data.column=poem", "data.val_path=val.csv")
    assert "".join(data.words("train")) == f"{poem}\nshort\n"
    assert read("w.csv", "\n".join(f'"{name}"' for name in NAMES[:30])).known == {*NAMES[:30]}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to ulimit -v")
def test_a_list_that_would_outgrow_ulimit_is_refused_before_it_is_read():
    Path("huge.txt").write_text("abcdef\n" * 10**7)
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)  # noqa: E731
    done = run([sys.executable, "-m", "lmexp", "data", "huge.txt"], 1, preexec_fn=cap)
    assert "need about 3.4 GB of memory" in done.stderr
