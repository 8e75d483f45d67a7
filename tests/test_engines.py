"""The fast engines against the reference, in stages."""

import re
import runpy
from copy import deepcopy
from itertools import product, zip_longest
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import spec_with

from lmexp import machine
from lmexp.data.splits import from_words
from lmexp.errors import LmexpError
from lmexp.execution.identity import identify
from lmexp.execution.tasks import plan
from lmexp.launch.app import compose_spec
from lmexp.package import PACKAGE
from lmexp.store.folder import Store
from lmexp.training import cost, dispatch
from lmexp.training.engine import draws
from lmexp.training.engines.mlp import parity
from lmexp.training.engines.mlp.fused import compiler
from lmexp.training.engines.mlp.fused.engine import Fused
from lmexp.training.loop import Training, advance
from lmexp.training.schedules import SCHEDULES
from lmexp.training.setup import Setup
from lmexp.wording import label

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
FAST = [("fused", "cpu"), ("stacked", "cpu"), pytest.param("stacked", "cuda", marks=needs_gpu)]
SHAPES = [
    {},
    {"block_size": 1, "emb_dim": 1, "n_hidden": 7, "batch_size": 1},
    {"block_size": 8, "emb_dim": 17, "n_hidden": 129, "batch_size": 33, "n_layers": 2},
    {"n_hidden": 1, "n_layers": 4, "batch_size": 5},
    {"n_hidden": 300, "n_layers": 2, "batch_size": 290, "init_scale": 0.05},
    {"dropout": 0.3, "emb_dropout": 0.2, "weight_decay": 0.1, "n_layers": 2, "n_hidden": 20},
]
LISTED = ("activation", "optimizer", "batchnorm", "direct")
OPTIONS = [
    dict(zip(LISTED, values, strict=True))
    for values in product(*(parity.SUPPORTED[key] for key in LISTED))
]


def trained(engine, specs, data, device="cpu", resume=()):
    runs = [
        Training(Setup(engine, spec, data, device), saved)
        for spec, saved in zip_longest(specs, resume)
    ]
    live = []
    while going := [run for run in runs if not run.done]:
        if going != live:
            live, stack = going, Setup(engine, specs[0], data).stack([run.engine for run in going])
        advance(live, stack)
        if runs[0].step == 10:
            trained.at_10 = deepcopy([run.checkpoint() for run in runs])
    return [run.result() for run in runs]


def assert_alike(found, expected, tolerance=2e-3):
    assert [row.keys() for row in found.history] == [row.keys() for row in expected.history]
    for row, other in zip(found.history, expected.history, strict=True):
        assert row == pytest.approx(other, rel=tolerance, abs=tolerance)
    for name, value in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], value, atol=tolerance, err_msg=name)
    np.testing.assert_allclose(found.word_nll, expected.word_nll, rtol=tolerance)


OTHER_VALUES = {"activation": "gelu", "seed": 1, "batch_size": 7}
OTHER_VALUES |= {"dropout": 0.3, "emb_dropout": 0.3, "weight_decay": 0.5, "grad_clip": 0.01}


@pytest.mark.parametrize("key", OTHER_VALUES)
def test_parity_notices_a_fast_engine_that_ignores_a_setting(key, data, monkeypatch):
    """The parity tests mean something only if this holds."""
    usual, create = spec_with(n_hidden=8), Fused.__init__
    spec = usual.but(**{key: OTHER_VALUES[key]})
    assert parity.difference(spec, data) is None
    monkeypatch.setattr(Fused, "__init__", lambda self, _, data: create(self, usual, data))
    assert parity.difference(spec, data) is not None


def test_every_setting_is_on_the_allow_list():
    assert parity.SUPPORTED.keys() == type(spec_with()).model_fields.keys()


def assert_matches(engine, spec, data, device):
    if engine == "fused":
        assert parity.difference(spec, data) is None
    else:
        spec = spec.but(steps=3, evals=1, lr=0.001)
        assert_alike(
            trained(engine, [spec], data, device)[0], trained("reference", [spec], data)[0]
        )


@pytest.mark.parametrize(("engine", "device"), FAST)
@pytest.mark.parametrize("shape", SHAPES, ids=label)
def test_loss_gradients_and_updates_match_on_odd_shapes(engine, device, shape, data):
    assert_matches(engine, spec_with(**shape), data, device)


@pytest.mark.parametrize(("engine", "device"), FAST)
@pytest.mark.parametrize("option", OPTIONS, ids=label)
def test_each_combination_of_options_matches(engine, device, option):
    spec = spec_with(**option, n_layers=2, n_hidden=11, emb_dim=3, weight_decay=0.1, dropout=0.1)
    assert_matches(engine, spec, from_words(["abc", "bad", "cafe", "deed", "face"] * 4, 0), device)


@pytest.mark.parametrize(("engine", "device"), FAST)
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 0.1), ("adamw", 0.003)])
def test_a_trajectory_matches_across_the_schedule(engine, device, schedule, optimizer, lr, data):
    spec = spec_with(
        schedule=schedule, optimizer=optimizer, lr=lr, warmup=0.1, steps=60, evals=3, n_hidden=24
    )
    assert_alike(trained(engine, [spec], data, device)[0], trained("reference", [spec], data)[0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "shared",
    [
        {"grad_clip": 0.5, "average": True, "early_stop": True, "schedule": "constant"},
        {},
        {"n_layers": 2, "batchnorm": True, "activation": "gelu", "direct": True},
        {"optimizer": "adamw", "dropout": 0.2, "emb_dropout": 0.1, "activation": "relu"},
    ],
    ids=label,
)
def test_a_stacked_run_ignores_its_neighbours_even_one_that_turns_nan(device, shared, data):
    own = [
        {"lr": 0.01},
        {"lr": 0.02, "seed": 1, "weight_decay": 0.1},
        {"lr": 1e30, "weight_decay": 1.0},
    ]
    specs = [spec_with(steps=40, evals=2, n_hidden=9, **shared, **each) for each in own]
    *sound, broken = trained("stacked", specs, data, device)
    assert broken.diverged
    for spec, result in zip(specs, sound, strict=False):
        assert_alike(result, trained("reference", [spec], data)[0])


@pytest.mark.parametrize(("engine", "device"), [("reference", "cpu"), *FAST])
def test_resuming_gives_the_same_bits(engine, device, data):
    options = {"optimizer": "adamw", "lr": 0.01, "dropout": 0.2, "batchnorm": True}
    specs = [spec_with(steps=30, evals=3, n_hidden=16, **options)]
    (whole,) = trained(engine, specs, data, device)
    (found,) = trained(engine, specs, data, device, trained.at_10)
    if device != "cpu":  # a GPU may add in any order
        return assert_alike(found, whole)
    assert found.history == whole.history
    assert all(np.array_equal(found.weights[name], w) for name, w in whole.weights.items())


def test_a_vocabulary_of_hundreds_matches():
    words = from_words([chr(0x4E00 + i) + chr(0x4E00 + i // 2) for i in range(300)], 0)
    assert parity.difference(spec_with(direct=True), words) is None


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adamw", "activation": "gelu", "dropout": 0.2, "emb_dropout": 0.1},
        {"batchnorm": True, "direct": True, "weight_decay": 0.1},
        {"grad_clip": 0.5, "activation": "relu", "batch_size": 33, "n_hidden": 701},
        {"n_layers": 1, "n_hidden": 3, "batch_size": 5},
    ],
)
def test_the_fused_engine_gives_the_same_bits_on_any_number_of_threads(options, data):
    spec = spec_with(**{"n_hidden": 333, "n_layers": 2, "batch_size": 150} | options)

    def after_steps_on(threads):
        engine = Fused(spec, data)
        engine.threads = threads
        logs = engine.advance(0, np.full(6, 0.01))
        hidden = np.array(engine.hidden(engine.probe(200)[0]))
        return engine.state() | logs | {"nll": engine.example_nll("val"), "hidden": hidden}

    alone = after_steps_on(1)
    for threads in (2, 3, 7):
        for name, value in after_steps_on(threads).items():
            assert value.tobytes() == alone[name].tobytes(), (threads, name)


def test_only_a_large_step_gets_more_threads(data):
    best = compose_spec(["experiment=best"])
    assert cost.most_threads(best, data.vocab, "fused") > 2
    assert cost.most_threads(best, data.vocab, "stacked") == 1
    assert cost.most_threads(spec_with(), data.vocab, "fused") <= 1


def test_batches_do_not_depend_on_chunking(data):
    whole, tail = draws(spec_with(), data, 0, 10), draws(spec_with(), data, 7, 3)
    assert np.array_equal(np.array(whole)[:, 7:], tail)


def test_history_has_exact_nll_at_twenty_points_and_the_loss_more_often(data):
    (result,) = trained("fused", [spec_with(steps=1000)], data)
    exact = [row for row in result.history if "val_nll" in row]
    assert [row["step"] for row in exact] == list(range(50, 1001, 50))
    assert [row["lr"] for row in result.history] == pytest.approx([0.1] * 50 + [0.01] * 50)
    assert result.word_nll.sum() / data.size("val") == pytest.approx(exact[-1]["val_nll"])
    assert result.metrics.best_val_nll == min(row["val_nll"] for row in exact)
    assert {"saturated_1", "grad_norm_1", "update_ratio_1"} < exact[0].keys()


def test_diagnostics_see_saturated_and_dead_units(data):
    def last(**options):
        return trained("fused", [spec_with(steps=200, **options)], data)[0].history[-1]

    assert last(init_scale=0.01)["saturated_1"] < 0.01 < 0.8 < last(init_scale=5.0)["saturated_1"]
    relu = {"activation": "relu", "n_layers": 2, "optimizer": "adamw"}
    assert last(**relu, lr=1e-4)["dead_2"] < 0.1 < 0.5 < last(**relu, lr=0.3)["dead_2"]


def test_an_option_off_the_allow_list_falls_back_or_is_refused(monkeypatch, data, capsys):
    monkeypatch.setitem(parity.SUPPORTED, "activation", ("tanh",))
    assert dispatch.choose(spec_with(activation="relu"), data, "cpu") == "reference"
    assert "activation=relu" in capsys.readouterr().err
    with pytest.raises(LmexpError, match="engine=fused does not support activation=relu"):
        dispatch.validate(spec_with(activation="relu", engine="fused"), data)


@pytest.mark.parametrize(
    ("share", "most", "idle", "threads"), [(8, 6, 7, 6), (2, 6, 7, 2), (8, 6, 2, 3), (8, 6, 0, 1)]
)
def test_a_run_borrows_only_cores_that_its_sweep_and_others_leave_idle(
    share, most, idle, threads, monkeypatch
):
    clock = SimpleNamespace(now=0)
    clock.monotonic = clock.process_time = lambda: clock.now
    times = lambda percpu: [SimpleNamespace(idle=clock.now * (c < idle)) for c in range(8)]  # noqa: E731
    monkeypatch.setattr(machine, "time", clock)
    monkeypatch.setattr(machine, "_usable_cores", lambda: list(range(8)))
    monkeypatch.setattr("psutil.cpu_times", times)
    monkeypatch.setattr(machine, "cores", lambda: 8)
    borrower = machine.ThreadBudget(lambda: share, most)
    assert borrower.threads() == 1
    clock.now = 1
    assert borrower.threads() == threads


def test_auto_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    tasks = plan([identify(spec_with(seed=seed), Store("runs")) for seed in range(320)], 2)
    assert {(task.engine, task.device) for task in tasks} == {("fused", "cpu")}


def test_stacks_hold_runs_of_one_shape_within_the_memory(monkeypatch):
    specs = [spec_with(engine="stacked", n_hidden=n, seed=s) for n in (8, 16) for s in range(50)]
    jobs = [identify(spec, Store("runs")) for spec in specs]
    assert sorted(len(task.jobs) for task in plan(jobs, 1)) == [12] * 4 + [13] * 4
    assert [len(task.jobs) for task in plan(jobs[:10], 2)] == [5, 5]  # a stack for each core
    whole = plan(jobs[:10], 1)[0].seconds
    assert [len(task.jobs) for task in plan(jobs[:10], 2, head_start=0.45 * whole)] == [7, 3]
    assert [len(task.jobs) for task in plan(jobs[:10], 2, head_start=2 * whole)] == [10]
    monkeypatch.setattr("lmexp.training.dispatch.free_memory", lambda _: 10**7)
    tight = plan(jobs, 1)
    assert max(task.memory for task in tight) <= 5e6 and sum(len(t.jobs) for t in tight) == 100


def test_the_kernel_cache_is_named_for_every_file_that_is_inlined(monkeypatch):
    hashed = set()
    monkeypatch.setattr(compiler, "source_hash", lambda *patterns: hashed.update(patterns) or "")
    compiler.cache_folder()
    files = {file for pattern in hashed for file in PACKAGE.glob(pattern)}
    for kernel in PACKAGE.glob("training/engines/mlp/fused/*.py"):
        if kernel.stem not in ("engine", "compiler"):  # which hold no kernel
            for name in re.findall(r"^from lmexp\.(\S+) import", kernel.read_text("utf-8"), re.M):
                path = PACKAGE / name.replace(".", "/")
                assert path.is_dir() or path.with_suffix(".py") in files or name == "data.dataset"
    assert PACKAGE / "models/mlp/noise.py" in files


def test_a_truncated_kernel_cache_is_compiled_again(here, monkeypatch):
    monkeypatch.setattr(compiler, "cache_folder", lambda: here / "kernels")

    def double(values):
        values[0] *= 2

    values = np.ones(1)
    compiler.entry_point(double)(values)
    for suffix in ("nbc", "nbi"):
        (file,) = here.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:100])
        compiler.entry_point(double)(values)
        assert file.stat().st_size > 100
    assert values[0] == 8


@pytest.mark.parametrize("floats", [4, 8, 16])
def test_the_matrix_kernels_are_right_at_each_vector_width_and_cached_apart(floats, monkeypatch):
    usual, folder = compiler.REGISTER, compiler.cache_folder()
    monkeypatch.setattr(compiler, "REGISTER", floats)
    assert (compiler.cache_folder() == folder) == (floats == usual)
    module = runpy.run_path(str(PACKAGE / "training/engines/mlp/fused/matmul.py"))
    matmul, transpose, padded = (module[name] for name in ("matmul", "transpose", "padded"))

    @compiler.kernel
    def both(product, flipped, a, b, m, k, n):
        matmul(product, a, b, (0, m), k, n, np.float32(1), np.float32(0))
        transpose(flipped, b, k, (0, n))

    for m, k, n in [(1, 1, 1), (7, 33, 17), (23, 300, 65)]:
        a, b = np.random.default_rng(0).random((2, 300, 320), np.float32)
        product, flipped = np.full((2, 330, 330), -1, np.float32)
        both(product, flipped, a, b, m, k, n)
        np.testing.assert_allclose(product[:m, :n], a[:m, :k] @ b[:k, :n], rtol=1e-4)
        assert np.array_equal(flipped[:n, :k], b[:k, :n].T)
        for result, rows, columns in [(product, m, n), (flipped, padded(n), k)]:  # and no further
            assert (result[rows:] == -1).all() and (result[:, padded(columns) :] == -1).all()


@pytest.mark.parametrize("name", ["quick", "best", "bengio", "tiny"])
def test_the_presets_pass_the_check_that_gives_them_the_fused_engine(name):
    assert parity.mismatch(compose_spec([f"experiment={name}"])) is None
