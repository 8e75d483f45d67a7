"""The score is the one that the user means."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import edits
from lmexp.commands.readings import NoScore, Readings
from lmexp.commands.template import Template
from lmexp.stats import Band, Metric
from lmexp.stats.estimator import gain


def readings_of(text):
    readings = Readings()
    for line in text.splitlines():
        readings.add_line(line)
    return readings


@pytest.mark.parametrize(
    ("text", "metric", "value", "rounding"),
    [
        ("step 300: train loss 2.5656, val loss 2.5919", "val_loss", 2.5919, 1e-4),
        ("val_bpb:          0.997900", "val_bpb", 0.9979, 1e-6),
        ("METRIC val_loss=1.23", "val_loss", 1.23, 0.01),
        ("{'eval_loss': 1.23, 'epoch': 3.0}", "eval_loss", 1.23, 0.01),
        ("{'eval_loss': '1.23e-05'}", "eval_loss", 1.23e-5, 1e-7),
        ("2ms/step - loss: 0.5 - \x1b[1mval_loss\x1b[0m: 0.31", "val_loss", 0.31, 0.01),
        (
            "9%|# | [9.1it/s, val_loss=0.9]\r100%|#| [9.1it/s, val_loss=0.310]",
            "val/loss",
            0.31,
            1e-3,
        ),
        ("Accuracy: 97.3%", "accuracy", 97.3, 0.1),
        ("Test set: Average loss: 0.03, Accuracy: 9900/10000 (99%)", "accuracy", 0.99, 0),
        ("step 500 train loss: 2.3 test loss: 2.25", "test loss", 2.25, 0.01),
        ("val loss 2.5\nbest val loss 2.1", "val_loss", 2.5, 0.1),
        ("val Loss: 0.5 Acc: 0.8\ntrain Loss: 0.4 Acc: 0.9", "val_acc", 0.8, 0.1),
        ("loss: 0.5 - val_loss: 0.7", "^loss", 0.5, 0.1),
        ("acc1 70.5 acc5 90.5", "acc1", 70.5, 0.1),
        ("The mean reward is -1,234.5.", "reward", -1234.5, 0.1),
        ("loss=tensor(0.25, grad_fn=<Mean>)", "loss", 0.25, 0.01),
        ("epoch 3 | time 12s val_loss 1.5", "val_loss", 1.5, 0.1),
    ],
)
def test_a_form_is_read(text, metric, value, rounding):
    readings = readings_of(text)
    last = readings.by_name[readings.name_for(metric)][-1]
    assert (last.value, last.rounding) == (value, rounding)


@pytest.mark.parametrize("text", ["loss 0,53", "loss 1.5k", "best_loss 2.0", "loss information"])
def test_a_doubtful_form_is_not_read(text):
    assert readings_of(text).name_for("loss") is None


def test_a_name_that_fits_several_things_is_refused():
    readings = readings_of("iter 0: loss 4.1\nstep 0: train loss 2.5, val loss 2.6")
    with pytest.raises(NoScore, match=r"'\^loss', 'train loss', 'val loss'"):
        readings.name_for("loss")


def test_nan_is_the_last_value():
    readings = readings_of("val_loss 2.0\nval_loss nan")
    assert math.isnan(readings.latest("val_loss")) and readings.has_diverged("val_loss")
    assert not readings_of("val_loss inf\nval_loss 2.0").has_diverged("val_loss")


def test_only_placeholders_are_filled_and_a_rate_is_a_float():
    template = Template.of(["--lr={lr=1}", "${x}", '{"a": 1}', "{{y}}", "{a}"])
    assert template.keys == ["lr", "a", "seed"]
    filled = template.filled({"lr": 1e-5, "a": "{lr}"})
    assert filled == ["--lr=0.00001", "${x}", '{"a": 1}', "{{y}}", "{lr}"]


def _verdicts(noise):
    series = edits.Series(noise, trial=0)
    made = [series.start()]
    made += [series.challenge(edits.mixed_edit(series)) for _ in range(12)]
    return [(verdict.outcome, verdict.runs_trained) for verdict in made], [v.gain_low for v in made]


def test_a_script_is_judged_as_the_calibrated_runs_without_words_are():
    outcomes, bounds = _verdicts(replace(edits.SEEDS_ONLY, decimals=12))
    expected_outcomes, expected_bounds = _verdicts(edits.SEEDS_ONLY)
    assert outcomes == expected_outcomes and bounds[1:] == pytest.approx(expected_bounds[1:])


def test_more_seeds_do_not_average_rounding_away():
    band = Band(0.1, Metric("accuracy", higher_is_better=True, rounding=1.0))
    before = dict.fromkeys(range(500), np.array([-97.0]))
    after = dict.fromkeys(range(500), np.array([-98.0]))
    assert gain(before, after, np.ones(1), band) == pytest.approx((1, 0, 2))
