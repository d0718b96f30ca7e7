"""Choosing, storing and reading launch settings. Times are made up here: `compiled/test_tune.py` runs the whole."""

import json
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gaitkernels import FPSL, LMA
from gaitkernels.ops import dispatch, hardware, tuning
from gaitkernels.ops.fpsl import tiles
from gaitkernels.ops.hardware import Hardware
from gaitkernels.ops.tuning import Choice, Settings
from gaitkernels.tuner import crossovers, launches, timing

triton = pytest.importorskip("triton")
CARD = Hardware("Some/Card 4090", 89, 128, 99 * 1024)
CHOICE = Choice("a launch", ["first", "second", "plain"])
SECOND = Settings({"a launch": "'second'"}, {"lma_values": 5.0})


def chosen_in_a_new_process(card=CARD):
    tuning._in_use.clear()
    ran = []
    tuning.run_best(card, CHOICE, ran.append)
    return ran


def test_settings_are_kept_by_card_and_triton_version(monkeypatch):
    assert chosen_in_a_new_process() == ["first"]
    path = tuning.save(CARD, SECOND)
    assert json.loads(path.read_text()) == {
        "version": 1,
        "card": f"Some/Card 4090, sm_89, Triton {triton.__version__}",
        "launches": {"a launch": "'second'"},
        "crossovers": {"lma_values": 5.0},
    }
    assert chosen_in_a_new_process() == ["second"]
    assert chosen_in_a_new_process(CARD._replace(name="Another")) == ["first"]
    monkeypatch.setattr(triton, "__version__", "99.0")
    assert chosen_in_a_new_process() == ["first"]


def test_saving_keeps_other_models_results():
    tuning.save(CARD, SECOND)
    tuning.save(CARD, Settings({"another launch": "x"}))
    assert chosen_in_a_new_process() == ["second"]


def test_shipped_settings_serve_until_the_user_has_their_own(monkeypatch, tmp_path):
    path = tuning.save(CARD, SECOND)
    (tmp_path / path.name).write_bytes(path.read_bytes())
    path.unlink()
    monkeypatch.setattr(tuning, "SHIPPED", tmp_path)
    assert chosen_in_a_new_process() == ["second"]
    tuning.save(CARD, Settings({"a launch": "'plain'"}))
    assert chosen_in_a_new_process() == ["plain"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: "",
        lambda record: json.dumps(record)[:-9],
        lambda record: "[" * 100_000,
        lambda record: "[]",
        lambda record: json.dumps(record | {"version": 2}),
        lambda record: json.dumps(record | {"card": "another"}),
        lambda record: json.dumps(record | {"launches": {"a launch": ["'second'"]}}),
        lambda record: json.dumps(record | {"crossovers": {"lma_values": "many"}}),
        lambda record: json.dumps(record | {"crossovers": {"lma_values": float("nan")}}),
    ],
)
def test_a_damaged_file_costs_only_speed_and_is_replaced(damage):
    path = tuning.save(CARD, SECOND)
    path.write_text(damage(json.loads(path.read_text())))
    with pytest.warns(UserWarning, match="is ignored"):
        assert chosen_in_a_new_process() == ["first"]
    tuning.save(CARD, SECOND)
    assert chosen_in_a_new_process() == ["second"]


def test_a_setting_that_is_no_candidate_is_never_launched():
    tuning.save(CARD, Settings({"a launch": "'from an older release'"}))
    assert chosen_in_a_new_process() == ["first"]


def test_an_unwritable_cache_costs_only_speed(monkeypatch):
    monkeypatch.setenv("GAITKERNELS_CACHE", f"{__file__}/cache")
    assert "could not be stored" in launches.store(CARD, SECOND)
    assert chosen_in_a_new_process() == ["first"]


def test_measured_crossovers_replace_the_estimates(monkeypatch):
    monkeypatch.setattr(hardware, "describe", lambda device: CARD)
    tuning.save(CARD, SECOND)
    found = [tuning.crossover(torch.device("cuda"), name) for name in ("lma_values", "fpsl_flops")]
    assert found == [5.0, 1e11]


@pytest.mark.parametrize(("wins", "expected"), [("1111", 1), ("0011", 4), ("1011", 4), ("1110", 16)])
def test_a_crossover_is_where_the_kernels_start_to_win_for_good(wins, expected):
    assert crossovers.crossover([1, 2, 4, 8], lambda index: wins[index] == "1") == expected


@pytest.mark.parametrize(
    ("ms", "expected"),
    [
        ({"default": 5, "wrong": 1, "right": 3, "plain": 9}, "right"),
        ({"default": 5, "wrong": 1, "right": 4.95, "plain": 9}, "default"),
    ],
)
def test_the_fastest_right_candidate_wins(monkeypatch, ms, expected):
    out = torch.empty(5000)

    def run(name):
        if name == "broken":
            raise RuntimeError("out of shared memory")
        out[:4000] = 1 + 1e-6 * len(name)
        out[7] += 0.1 * (name == "wrong")

    monkeypatch.setattr(timing, "race", lambda runs, device: {name: ms[name.strip("'")] for name in runs})
    trial = launches._try(Choice("a launch", ["default", "wrong", "broken", "right", "plain"]), run, [out])
    assert trial.chosen == repr(expected)
    assert trial.rejected == {"'broken'": "RuntimeError: out of shared memory", "'wrong'": "its values are wrong"}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 0.0])
def test_one_bad_value_differs(value):
    expected = torch.ones(100_000, dtype=torch.float16)
    got = expected.clone()
    assert not launches.differs(got * 1.001, expected)
    got[-1] = value
    assert launches.differs(got, expected)


def test_launches_that_the_time_ran_out_for_keep_their_default(kernels):
    layer, x = FPSL(32, 32, 0).to(kernels), torch.randn(1, 32, 2, 8, 2, device=kernels)
    keys = launches.untuned(layer, x, torch.float16)
    found = launches.tune(layer, x, torch.float16, keys, seconds=-1)
    assert keys
    assert (found.settings.launches, sorted(found.unreached)) == ({}, sorted(keys))


def test_no_operator_call_times_or_stores_anything(kernels, monkeypatch):
    monkeypatch.setattr(timing, "race", None)
    x = torch.randn(1, 8, 3, 4, 4, device=kernels, requires_grad=True)
    LMA()(FPSL(8, 8, 0).to(kernels)(x)).sum().backward()
    assert not list(tuning.cache_file(CARD).parent.iterdir())


@given(
    st.sampled_from([(80, 163), (86, 99), (90, 227), (100, 227), (120, 99)]),
    st.sampled_from([1, 2, 5]),
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.lists(st.integers(1, 70), min_size=1, max_size=3),
    st.sampled_from(dispatch.KERNEL_DTYPES),
    st.booleans(),
)
def test_every_product_has_a_plain_candidate_last(limits, tile, channels, heights, dtype, tf32):
    card = CARD._replace(architecture=limits[0], shared_bytes=limits[1] * 1024)
    product = tiles.Product(tile, *channels, tuple(heights), 1, 11, dtype, tf32 and dtype == torch.float32)
    forward = tiles.convolve_tiles(card, product, False)
    for choice in (forward, tiles.convolve_tiles(card, product, True), tiles.weight_grad_tiles(card, product)):
        *_, plain = candidates = choice.candidates.values()
        assert plain.run == 1 and not getattr(plain, "short_sums", False)
        assert tile > 1 or all(candidate.run == 1 for candidate in candidates)
    assert not any(candidate.short_sums for candidate in forward.candidates.values())


def test_compiled_kernels_are_named_by_their_bundles_properties_too():
    from gaitkernels.ops.constants import _Constants

    def name(halo):
        @dataclass(frozen=True)
        class Bundle:
            rows: int
            padded = property(lambda self: self.rows + halo)

        return repr(_Constants(Bundle(4)))

    assert name(1) == name(1) != name(2)
