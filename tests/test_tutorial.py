"""The tutorial does what it says, and the manual's links lead somewhere."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from conftest import cli, edit, launch, run
from matplotlib.figure import Figure

from lmexp.package import PACKAGE

ROOT = PACKAGE.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# These need a network, an account or a browser. test_wandb.py runs `lmexp sync`.
NOT_RUN = ["wandb login", "lmexp sync", "pip install jupyterlab", "jupyter lab"]
# Each kind of training command gets fewer steps than the tutorial gives it.
SHORTER = {
    "lmexp.train": ["steps=2000", "evals=2"],
    "lmexp.challenge": ["steps=500", "evals=1"],
}
LOST = 3  # the exit status of a challenge whose edit is not kept


class Block(NamedTuple):
    introduction: str  # the paragraph before it
    language: str
    text: str


def blocks(page):
    for fence in FENCE.finditer(page):
        introduction = page[: fence.start()].rstrip().rpartition("\n\n")[2]
        yield Block(introduction, *fence.groups())


def opening(line):
    """Return a line's first three words, without the numbers and ids that depend on the steps."""
    return re.sub(r"\b[0-9a-f]{6,}\b|\d[\d.,]*", "#", line).split()[:3]


def is_sentence(line):
    """Tell a sentence or a command from a row of a table, whose columns depend on the runs."""
    gaps = re.findall("  +", line)
    return line != "..." and len(gaps) < 2


class Reader:
    """Someone who does all that the tutorial says, in order."""

    def __init__(self, monkeypatch, capsys):
        self.monkeypatch = monkeypatch
        self.capsys = capsys
        self.printed = {}  # for each command
        self.skipped = []
        self.variables = {}  # of the notebook
        self.cell_output = ""
        self.last_value = None

    def follow(self, block):
        file = re.search(r"`(models/\w+\.py)`", block.introduction)
        lines = block.text.splitlines()
        if block.language == "sh":
            for command in lines:
                self.type(command)
        elif block.language == "console":
            self.type_and_compare(lines[0].removeprefix("$ "), lines[1:])
        elif block.language == "diff":
            old, new = lines
            edit(file[1], old.removeprefix("-"), new.removeprefix("+"))
        elif file:
            Path(file[1]).write_text(block.text, "utf-8")
        else:
            assert block.language == "python"
            self.run_cell([line for line in lines if not line.startswith("%")])

    def type(self, command):
        if command in NOT_RUN:
            self.skipped.append(command)
            return
        match shlex.split(command):
            case ["mkdir", folder]:
                Path(folder).mkdir()
            case ["cd", folder]:
                os.chdir(folder)
            case ["lmexp", *arguments]:
                self.printed[command] = cli(*arguments).output
            case ["python", "-m", module, *arguments]:
                self.printed[command] = self.train(module, arguments)
            case ["wandb", "leet", folder]:  # the dashboard needs a terminal, but its list does not
                listing = run([sys.executable, "-m", "wandb", "leet", "runs", folder])
                self.printed[command] = listing.stdout
            case _:
                pytest.fail(f"This test does not know how to run: {command}")

    def train(self, module, arguments):
        # Starting wandb takes seconds, so only the first command logs its run.
        self.monkeypatch.setenv("WANDB_MODE", "disabled" if self.printed else "offline")
        arguments = [argument for argument in arguments if not argument.startswith("steps=")]
        done = launch(
            arguments + SHORTER[module],
            status=LOST if "revert=true" in arguments else 0,
            kind="challenge" if module == "lmexp.challenge" else "grid",
            verdicts=True,
        )
        return done.stderr + done.stdout

    def type_and_compare(self, command, shown):
        self.type(command)
        printed = self.printed[command]
        if command.startswith("lmexp sample"):  # another model makes up other names
            assert len(printed.split()) == len(shown) and "".join(printed.split()).isalpha()
            return
        openings = [opening(line) for line in printed.splitlines()]
        for line in filter(is_sentence, shown):
            assert opening(line) in openings, f"{line}\nis not like\n{printed}"

    def run_cell(self, lines):
        *statements, last = lines
        if last.startswith("lmexp."):  # a notebook shows the value of a cell's last line
            exec("\n".join(statements), self.variables)
            self.last_value = eval(last, self.variables)
        else:
            exec("\n".join(lines), self.variables)
        self.cell_output += self.capsys.readouterr().out

    def output_of(self, words):
        (printed,) = (text for command, text in self.printed.items() if words in command)
        return printed


def test_the_tutorial_runs_as_written(monkeypatch, capsys):
    reader = Reader(monkeypatch, capsys)
    for block in blocks((ROOT / "docs/tutorial.md").read_text("utf-8")):
        reader.follow(block)
    assert reader.skipped == NOT_RUN

    plain_sweep = reader.printed["python -m lmexp.train -m block_size=2,3,5,8"]
    assert "3 runs to train, 1 already in the store" in plain_sweep
    assert "\nNot settled: one seed" in plain_sweep
    settled = reader.output_of("settle=true")
    assert "\nSettled: " in settled
    assert re.search("parameters +seeds +train NLL +val NLL +± sd", settled)
    assert "Use block_size=" in Path("report.html").read_text("utf-8")

    (logged,) = json.loads(reader.output_of("wandb leet"))["runs"]
    assert logged["state"] == "finished"

    assert set(reader.variables["runs"].block_size) == {2, 3, 5, 8}
    assert "Use block_size=" in reader.cell_output
    assert len(re.findall(r"^[a-z] 0\.\d+$", reader.cell_output, re.MULTILINE)) == 3
    assert isinstance(reader.last_value, Figure)

    outcomes = re.findall(r"\b(first|better|worse)  ", reader.output_of("lmexp challenges"))
    assert outcomes == ["first", "better", "worse"]
    assert "B is better on the test words" in reader.output_of("lmexp compare")
    model = Path("models/mine.py").read_text("utf-8")
    assert "torch.relu" in model and "dropout" not in model


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    checked = 0
    broken = []
    for page in PAGES:
        text = re.sub(r"`[^`\n]*`", "", prose(page))
        for link in re.findall(r'(?:\]\(|src=")([^)"]+)', text):
            if "://" in link:
                continue
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            checked += 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert checked > len(PAGES)
    assert not broken
