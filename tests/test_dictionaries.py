"""Spelling and pronouncing dictionaries give their words, and no other list is taken for one."""

from pathlib import Path

import pytest
from conftest import NAMES, spec_with

from lmexp.data.corpus import read_list
from lmexp.errors import LmexpError

WORDS = list(dict.fromkeys(NAMES[:120]))
FLAGGED = [word + ("/SM", "", "/12,305", "/Aä")[i % 4] for i, word in enumerate(WORDS)]


def read(name, lines, **options):
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return read_list(Path(name), spec_with().data.model_copy(update=options))


def sounds(word):
    return " ".join(
        f"{letter.upper()}H0" if letter in "aeiou" else letter.upper() for letter in word
    )


SPELLING = {
    "with a count": ("en.dic", ["120", *FLAGGED], {}),
    "with a wrong count": ("en.dic", ["5", *FLAGGED], {}),
    "without a count": ("en.dic", FLAGGED, {}),
    "without flags": ("en.dic", ["120", *WORDS], {}),
    "with neither": ("custom.dic", WORDS, {}),
    "renamed": ("en.txt", ["120", *FLAGGED], {}),
    "with its count skipped": ("en.txt", ["120", *FLAGGED], {"skip_rows": 1}),
    "with comments": ("de.dic", ["120", "\tBy someone", "# GPL", "/ v2", *FLAGGED], {}),
    "with grammar": ("fr.dic", ["120", *(f"{entry} po:nom is:mas" for entry in FLAGGED)], {}),
    "with tabs": ("hu.dic", ["120", *(f"{entry}\t7" for entry in FLAGGED)], {}),
}


@pytest.mark.parametrize("kind", SPELLING)
def test_a_spelling_dictionary_gives_its_words(kind):
    name, lines, options = SPELLING[kind]
    corpus = read(name, lines, **options)
    assert corpus.words == WORDS and not corpus.warnings


def test_an_entry_may_hold_a_space_or_an_escaped_slash():
    assert read("en.dic", ["2", r"km\/h/S", "ad hoc/M"]).words == ["km/h", "ad hoc"]
    assert read("en.dic", ["1", "cat/S"], delimiter="none").words == ["1", "cat/s"]


PRONOUNCING = {
    "one space": [f"{word} {sounds(word)}" for word in WORDS],
    "two spaces and a licence": [
        *[";;; Redistribution, in any form, is permitted"] * 130,
        *(f"{word.upper()}  {sounds(word)}" for word in WORDS),
    ],
    "variants and remarks": [
        line
        for word in WORDS
        for line in (f"{word} {sounds(word)} # name", f"{word}(2) {sounds(word[::-1])}")
    ],
}


@pytest.mark.parametrize("name", ["cmu.dict", "sphinx.dic", "lexicon.txt"])
@pytest.mark.parametrize("kind", PRONOUNCING)
def test_a_pronouncing_dictionary_is_refused_with_the_settings_that_read_it(kind, name):
    with pytest.raises(LmexpError, match=r"data\.delimiter=space data\.column=0"):
        read(name, PRONOUNCING[kind])
    corpus = read(name, PRONOUNCING[kind], delimiter="space", column=0)
    assert corpus.words == WORDS and not corpus.warnings
    assert read(name, PRONOUNCING[kind], column=1, lowercase=False).words[0] == sounds(WORDS[0])


OTHER_LISTS = {
    "slashes": [f"{word}/{word[::-1]}" for word in WORDS],
    "a year above slashes": ["2017", *(f"{word}/ny" for word in WORDS)],
    "one ending": [f"{word} and co ltd" for word in WORDS],
    "symbols alone": [" ".join(word) for word in WORDS],
}


@pytest.mark.parametrize("kind", OTHER_LISTS)
def test_other_lists_keep_their_whole_lines(kind):
    assert read("list.txt", OTHER_LISTS[kind]).words == OTHER_LISTS[kind]


@pytest.mark.parametrize("gap", [", ", "   "])
def test_a_table_of_short_cells_keeps_its_words_whole(gap):
    words = [f"{word} jo" if i % 5 == 0 else word for i, word in enumerate(WORDS)]
    assert (
        read("t.txt", [gap.join([word, "F", "CA", "no"]) for word in words], column=0).words
        == words
    )
