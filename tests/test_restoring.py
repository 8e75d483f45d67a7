"""revert=true and `lmexp restore` put files back, and never lose one or leave the project."""

import json
import os
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from conftest import cli, edit, launch, loaded, report, run, with_words

from lmexp.errors import LmexpError
from lmexp.store import Store, backups, restoring
from lmexp.workflows.batches import BatchRunner

MODEL = """import sys
sys.path.append("elsewhere")
from torch import nn
from beside import SCALE
from lib.shift import SHIFT
from far import ONE

class Model(nn.Module):
    def __init__(self, vocab, block_size=1):
        super().__init__()
        self.table = nn.Embedding(vocab, vocab)

    def forward(self, context):
        return SCALE * ONE * self.table(context[:, -1]) + SHIFT
"""
FILES = {
    "models/mine.py": MODEL,
    "models/beside.py": "SCALE = 1\n",
    "lib/shift.py": "SHIFT = 0\n",
    "elsewhere/far.py": "ONE = 1\n",
}
SMALL = ["data.path=words.txt", "model=mine", "steps=20", "evals=1", "lr=20", "batch_size=256"]


def challenge(*arguments, status):
    return launch([*SMALL, "revert=true", *arguments], status, kind="challenge", verdicts=True)


@pytest.fixture(scope="module")
def crowned(tmp_path_factory):
    folder = with_words(tmp_path_factory.mktemp("crowned"))
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder / "home"))
        for path, text in FILES.items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text)
        challenge(status=0)
    return folder


@pytest.fixture(autouse=True)
def project(crowned, here, monkeypatch):
    shutil.copytree(crowned, here, dirs_exist_ok=True)
    monkeypatch.setenv("XDG_DATA_HOME", str(here / "home"))


def contents():
    return {path: Path(path).read_bytes() for path in FILES}


def lose():
    edit("models/beside.py", "1", "0.01")


def change_the_record(change):
    path = Store("runs").folder(Store("runs").resolve("champion")) / "run.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_a_loser_is_reverted_in_every_file_and_can_be_brought_back():
    original = contents()
    lose()
    edit("lib/shift.py", "0", "1")
    edit("elsewhere/far.py", "1", "1.0")
    edited = contents()
    said = challenge(status=3).stdout
    assert contents() == original and not Path("models/far.py").exists()
    backup = re.search(r"`lmexp restore (\S+)`", said)[1]
    assert loaded("challenges")[-1]["backup"] == backup
    cli("restore", backup)
    assert contents() == edited
    cli("restore", "champion")
    assert contents() == original
    cli("restore", loaded("challenges")[-1]["run"])
    assert contents() == edited


@pytest.mark.parametrize("broken", [b"clas Model:\r\n", b"\xff\xfe not text", b"import nothing\n"])
def test_a_file_that_does_not_load_is_recorded_and_reverted(broken):
    Path("models/mine.py").write_bytes(broken)
    assert "Restored models/mine.py" in challenge("note=oops", status=1).stderr
    assert Path("models/mine.py").read_text() == MODEL
    entry = loaded("challenges")[-1]
    assert (entry["outcome"], entry["note"], entry["run"]) == ("failed", "oops", "")
    assert entry["backup"] in cli("challenges").stdout
    cli("restore", entry["backup"])
    assert Path("models/mine.py").read_bytes() == broken


def test_a_run_that_crashes_is_reverted_and_reported():
    edit("models/mine.py", "        return", "        assert len(context) != 256\n        return")
    assert "Failed: " in challenge(status=1).stdout
    assert Path("models/mine.py").read_text() == MODEL and "AssertionError" in report()


def test_an_edit_without_a_verdict_stays(monkeypatch):
    lose()
    edited = contents()
    challenge("budget=0.0001", status=4)
    challenge("stesp=3", status=1)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(BatchRunner, "check_budget", interrupt)
    with pytest.raises(KeyboardInterrupt):
        challenge(status=None)
    assert contents() == edited


def test_a_ctrl_c_that_becomes_another_error_reverts_nothing():
    Path("models/beside.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt:\n    raise ImportError from None\n"
    )
    edited = contents()
    run([sys.executable, "-m", "lmexp.challenge", *SMALL, "revert=true"], status=130)
    assert contents() == edited and len(loaded("challenges")) == 1


def test_an_edit_stays_if_the_challenge_was_of_another_model():
    lose()
    edited = contents()
    said = challenge("model=mlp", "lr=1e-6", status=3).stdout
    assert "did not use models/beside.py" in said and contents() == edited


def test_a_file_that_was_edited_meanwhile_is_left_with_all_the_others(monkeypatch):
    lose()
    monkeypatch.setattr(
        BatchRunner, "check_budget", lambda _: Path("lib/shift.py").write_text("SHIFT = 7\n")
    )
    assert "lib/shift.py changed while the challenge ran" in challenge(status=3).stdout
    assert "7" in Path("lib/shift.py").read_text()
    assert "0.01" in Path("models/beside.py").read_text()


def test_a_file_keeps_its_line_endings_its_mode_and_its_links():
    windows = b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n").encode()
    Path("models/mine.py").write_bytes(windows)
    assert "already as" in cli("restore", "champion").stderr
    Path("real.py").write_bytes(windows + b"# more\r\n")
    Path("real.py").chmod(0o750)
    Path("models/mine.py").unlink()
    Path("models/mine.py").symlink_to("../real.py")
    Path("lib/shift.py").unlink()
    cli("restore", "champion")
    assert Path("real.py").read_bytes() == windows and Path("models/mine.py").is_symlink()
    assert Path("real.py").stat().st_mode & 0o777 == 0o750 and Path("lib/shift.py").exists()


def test_nothing_is_written_outside_the_project(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    Path("link").symlink_to(outside)
    places = [f"{outside}/a.py", os.path.relpath(outside / "b.py"), "link/c.py"]
    places += [".git/hooks/d.py", "runs/e.py"]
    restoration = restoring.put_back(Store("runs"), dict.fromkeys(places, b"text"), Path())
    assert restoration.outside == places and not any(map(os.path.exists, places))
    change_the_record(lambda run: run["locations"]["model"].update({"far.py": "words.txt"}))
    with pytest.raises(LmexpError, match="so it is wrong"):
        cli("restore", "champion")


def test_a_strangers_files_are_written_only_if_trusted():
    backup = backups.save(Store("runs"), {"models/mine.py": b"print()"})
    shutil.rmtree("home")
    lose()
    edited = contents()
    for name in ("champion", backup):
        with pytest.raises(LmexpError, match="never yours"):
            cli("restore", name)
    assert "never yours" in challenge(status=1).stderr and contents() == edited
    cli("restore", "champion", "--trust-source")
    assert Path("models/beside.py").read_text() == FILES["models/beside.py"]


def test_a_run_that_does_not_say_where_its_files_were_is_restored_too():
    change_the_record(lambda run: run.pop("locations"))
    original = contents()
    lose()
    edit("lib/shift.py", "0", "1")
    cli("restore", "champion")
    assert contents() == original and not Path("models/lib").exists()
