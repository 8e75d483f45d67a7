"""What is surely no word is removed with no setting, and nothing else is."""

from pathlib import Path

import pytest
from conftest import NAMES, spec_with

from lmexp.data.corpus import read_list
from lmexp.data.splits import load
from lmexp.errors import LmexpError

WORDS = list(dict.fromkeys(NAMES[:30]))
TOTAL = sum(range(1, len(WORDS) + 1))


def each(form):
    return [form.format(word=word, n=n) for n, word in enumerate(WORDS, 1)]


def spec(**options):
    return spec_with().data.model_copy(update=options)


def read(name, lines, **options):
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return read_list(Path(name), spec(**options))


SAME = {
    "numbered.txt": (each("{n}. {word}"), {}),
    "tight.txt": (each("{n}){word}"), {}),
    "bullets.txt": (each("• {word}"), {}),
    "chat.txt": (["```text", *each("- {word}"), "```", ""], {}),
    "chat.csv": (["```csv", "name,n", *each("{word},{n}"), "```"], {"column": "name"}),
    "excel.csv": (["sep=,", *WORDS], {}),
    "declared.csv": (["sep=;", *each("{word};{n},5")], {"column": 0}),
    "trailing.csv": (each("{word};;"), {}),
    "table.md": (["| name | n |", "|:---|---:|", *each("| {word} | {n} |")], {"column": "name"}),
    "psql.txt": (["name | n", "-----|----", *each("{word} | {n}")], {"column": "name"}),
    "summed.csv": ([*each("{word},{n}"), f"Total,{TOTAL}"], {"column": 0, "weight": 1}),
    "gap.csv": ([f"{WORDS[0]},F,NA", *each("{word},F,{n}")[1:]], {"column": 0}),
}


@pytest.mark.parametrize("name", SAME)
def test_the_words_alone_are_read(name):
    lines, options = SAME[name]
    corpus = read(name, lines, **options)
    assert corpus.words == WORDS and not corpus.warnings


@pytest.mark.parametrize("form", ["1. fc {word}", "{n}+1={n}", "-{word}", ">{word}"])
def test_what_may_belong_to_the_words_stays(form):
    assert read("a.txt", each(form)).words == each(form)


def test_whole_lines_keep_their_numbering():
    lines = ["```", *each("{n}. {word}"), "```"]
    assert read("a.txt", lines, delimiter="none").words == lines


def test_a_word_named_total_stays_unless_it_is_the_sum():
    corpus = read("a.csv", [*each("{word},{n}"), "total,7"], column=0, weight=1)
    assert corpus.words == [*WORDS, "total"] and "totals row" in corpus.warnings[0]


def test_a_header_is_noticed_though_its_name_is_among_the_words():
    with pytest.raises(LmexpError, match=r"data\.skip_rows=1"):
        read("a.csv", ["word,count", "word,9", "word,8", *each("{word},{n}")], column=0)


def test_an_empty_column_or_validation_text_is_named():
    with pytest.raises(LmexpError, match="no words in the column 'name'"):
        read("a.csv", ["name,n", *each(",{n}")], column="name")
    Path("val.txt").write_text("")
    with pytest.raises(LmexpError, match=r"val\.txt is empty"):
        load(spec(path="words.txt", kind="text", val_path="val.txt"))
