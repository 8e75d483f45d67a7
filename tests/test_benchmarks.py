"""Every section of the benchmark still runs, at a tiny size at which no target is judged."""

import math
import os
import sys

import pooch
import pytest

from benchmarks import __main__ as command_line
from benchmarks.harness import Bench, NoGpu, all_sections
from benchmarks.tiny import TinyBench

SECTIONS = all_sections()


@pytest.fixture
def offline(monkeypatch):
    def refuse(url, *arguments, **options):
        pytest.fail(f"A tiny section must read a stand-in, and this one fetches {url}")

    monkeypatch.setattr(pooch, "retrieve", refuse)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")  # a script that is also imported
@pytest.mark.parametrize("name", SECTIONS)
def test_a_section_reports_finite_figures(name, here, offline):
    bench = TinyBench(here)
    try:
        SECTIONS[name](bench)
    except NoGpu:
        import torch

        assert not torch.cuda.is_available()
        pytest.skip("there is no GPU")
    assert bench.figures
    assert [figure for figure in bench.figures if not math.isfinite(figure.value)] == []


def test_the_command_fails_on_a_missed_target_and_on_nan(monkeypatch, capsys):
    def sample(bench):
        bench.line("met", 1, "{}", least=1, most=2)
        bench.line("too low", 0, "{}", least=1)
        bench.line("too high", 3, "{}", most=2)
        bench.line("no number", math.nan, "{}", most=2)
        bench.line("seeds", bench.tune_seeds, "{}")

    monkeypatch.setattr(command_line, "all_sections", lambda: {"sample": sample})
    monkeypatch.setattr(sys, "argv", ["benchmarks", "sample", "--tune-seeds", "2"])
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with pytest.raises(SystemExit, match="Targets missed: 3"):
        command_line.main()
    assert capsys.readouterr().out.splitlines()[-5:] == [
        "| met | 1 | ≥ 1, ≤ 2 |",
        "| too low | 0 | ≥ 1, missed |",
        "| too high | 3 | ≤ 2, missed |",
        "| no number | nan | ≤ 2, missed |",
        "| seeds | 2 |  |",
    ]


def test_a_real_process_is_measured_and_its_failure_stops_the_benchmark(here):
    (here / "hungry.py").write_text(
        "import os, sys, time\n"
        "block = b'x' * 100_000_000\n"
        "time.sleep(0.5)\n"
        "print(os.environ['GREETING'])\n"
        "sys.exit(3)\n"
    )
    bench = Bench(here)
    usage = bench.python("hungry", statuses=(3,), memory=True, environment={"GREETING": "hello"})
    assert usage.output == "hello\n"
    assert 100 < usage.megabytes < 200
    assert 0 < usage.cpu_seconds < usage.seconds
    with pytest.raises(SystemExit, match="No module named absent"):
        bench.python("absent")
