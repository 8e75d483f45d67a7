"""settle=true: how long it takes, and how often its answer is wrong."""

from itertools import product

import lmexp
from benchmarks import worlds
from benchmarks.harness import HEADLINE, Bench, section
from benchmarks.timing import standard_second


@section
def settle(bench: Bench) -> None:
    """The headline question as a whole process, from an empty store to a settled answer."""
    bench.warm_up(*HEADLINE)
    store = bench.new_store()
    budget = f"budget={60 * standard_second()}"
    seconds = bench.train(*HEADLINE, "settle=true", budget, store=store).seconds
    answer = lmexp.recommend(store=store)
    block_size = answer.settings["block_size"] if answer.settled else 0
    bench.line("the settled block_size", block_size, "{}", least=5, most=5)
    bench.line("runs, with the check", len(lmexp.load_runs(store)), "{}", most=45)
    bench.line("standard seconds", seconds / standard_second(), "{:.0f}", most=30)


@section
def calibration(bench: Bench) -> None:
    """Simulated searches, 100 of each curve under each kind of noise."""
    trials = bench.size(100, tiny=1)
    cases = list(product(worlds.CURVES, worlds.NOISES))
    for shape, noise in bench.size(cases, tiny=cases[:1]):
        tally = worlds.outcomes(shape, noise, trials)
        name = f"{shape}, {noise}: {tally.share_settled:.0%} settle; of those, broken"
        bench.line(name, tally.share_broken, "{:.0%}", most=0.05)

    changed = worlds.changed_by_flat_values(trials)
    bench.line("answers that eight more flat values change", changed, "{:.0%}", most=0.1)
    settling, everywhere = worlds.runs_on_three_keys(bench.size(40, tiny=1))
    name = f"runs on three keys, against {everywhere:.0f}"
    bench.line(name, settling, "{:.0f}", most=everywhere / 2)
