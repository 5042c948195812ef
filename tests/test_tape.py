"""The tape gives what PyTensor, NumPy and SciPy give, on any graph and any numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from jointrec_bayes.tape.lowering import evaluate
from jointrec_bayes.tape.program import Program
from jointrec_bayes.tape.recording import Tape
from jointrec_bayes.tape.tensor import Tensor

AS_WRITTEN = pytensor.compile.Mode(linker="py", optimizer=None)


def on_tape(function, *arrays):
    tape = Tape()
    results = function(*(Tensor.empty(tape, x.shape, argument=k) for k, x in enumerate(arrays)))
    found = [np.full(np.shape(each), -77.0) for each in results]
    for k, each in enumerate(results, start=len(arrays)):
        Tensor.empty(tape, np.shape(each), argument=k).assign(each)
    Program(tape)(*map(np.ascontiguousarray, arrays), *found)
    return found


def picks(rng, x):
    return rng.integers(max(x.type.shape[-1], 1), size=11 * bool(x.type.shape[-1]))


# Each step takes two matrices of one shape, and gives a third.
SMOOTH = [
    lambda _, a, b: a + b,
    lambda _, a, b: a - b * a,
    lambda _, a, b: a * b,
    lambda _, a, b: a / (b * b + 0.5),
    lambda _, a, b: -(a**2) + b**3,
    lambda _, a, b: pt.exp(-abs(a)) + pt.expm1(-abs(b)),
    lambda _, a, b: pt.log(abs(a) + 0.1) * pt.log1p(abs(b)),
    lambda _, a, b: pt.sqrt(abs(a) + 1) * pt.sigmoid(b),
    lambda _, a, b: pt.softplus(a) + pt.erfcx(pt.clip(b, 0, 9)),
    lambda _, a, b: pt.gammaln(pt.clip(a, 0.01, 99)) - b,
    lambda _, a, b: a.sum(axis=0) + b,
    lambda _, a, b: (a * b).sum(axis=1, keepdims=True) - b,
    lambda _, a, b: a * b.sum(),
    lambda _, a, b: a[::-1] * b[:, ::-1],
    lambda _, a, b: a.T.reshape(a.type.shape) + b,
    lambda _, a, b: (a @ b.T) @ a / 50,
    lambda _, a, b: pt.concatenate([a[:, :2], b[:, 2:]], axis=1) + 0 * a,
    lambda _, a, b: a[1:].inc(b[1:]),
    lambda rng, a, b: a[:, picks(rng, a)].inc(b[:, picks(rng, b)]),
    lambda rng, a, b: a * rng.normal(size=a.type.shape) + pt.zeros_like(b),
]
ROUGH = [
    lambda _, a, b: a / b,
    lambda _, a, b: pt.log(a) + pt.sqrt(b),
    lambda _, a, b: pt.exp(a) - pt.log1p(b),
    lambda _, a, b: pt.maximum(a, b) - pt.minimum(a, 0.3),
    lambda _, a, b: pt.where((a > 0.13) | ~(b <= 0.37), a, b),
    lambda _, a, b: pt.where((a >= 0.13) & pt.neq(b, np.inf), pt.sign(a), pt.eq(b, -np.inf)),
]
SHAPES = st.tuples(st.sampled_from([0, 1, 3, 9]), st.sampled_from([0, 1, 2, 8, 43]))


def random_graph(steps, shape, rng):
    made = [pt.tensor(shape=shape) for _ in range(2)]
    for step in steps:
        earlier = made[rng.integers(len(made) - 1)]
        made.append(pt.specify_shape(step(rng, made[-1], earlier), shape))
    return made[:2], made[2:]


def assert_as_pytensor(inputs, outputs, arrays):
    with np.errstate(all="ignore"):
        expected = pytensor.function(inputs, outputs, AS_WRITTEN, on_unused_input="ignore")(*arrays)
    found = on_tape(lambda *x: evaluate(outputs, dict(zip(inputs, x, strict=True))), *arrays)
    for ours, theirs in zip(found, expected, strict=True):
        size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12 * size, strict=True)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(SMOOTH + ROUGH), min_size=1, max_size=4), SHAPES, st.integers(0))
def test_random_graphs_have_pytensors_values_with_infinities_and_nan(steps, shape, seed):
    rng = np.random.default_rng(seed)
    arrays = rng.normal(size=(2, *shape))
    odd = rng.random(arrays.shape) < rng.choice([0, 0.02, 0.3])
    arrays[odd] = rng.choice([np.inf, -np.inf, np.nan, 0.0], odd.sum())
    assert_as_pytensor(*random_graph(steps, shape, rng), arrays)


@settings(max_examples=100)
@given(st.lists(st.sampled_from(SMOOTH), min_size=1, max_size=4), SHAPES, st.integers(0))
def test_random_graphs_have_pytensors_gradients(steps, shape, seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = random_graph(steps, shape, rng)
    slopes = pt.grad((outputs[-1] * rng.normal(size=shape)).sum(), inputs)
    assert_as_pytensor(inputs, slopes, rng.normal(size=(2, *shape)))


SPREAD = np.random.default_rng(0).uniform(-1, 1, 3001) ** 3
POSITIVE = np.r_[np.exp(700 * SPREAD), np.abs(20 * SPREAD), 0, 1, 2, 8, np.inf, np.nan]
SIGNED = np.r_[708 * SPREAD, 709.7, 710, 1e300, -1e300, 1e-300, 0, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    ("function", "x", "absolute"),
    [
        (np.exp, SIGNED, 0),
        (np.expm1, SIGNED, 0),
        (special.expit, SIGNED, 0),
        (np.log, np.r_[POSITIVE, SIGNED, 5e-324], 0),
        (np.log1p, np.r_[POSITIVE, SIGNED, -1], 0),
        (special.erfcx, POSITIVE, 0),
        (special.gammaln, POSITIVE, 1e-14),
        (special.psi, POSITIVE, 1e-14),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_functions_are_accurate_over_their_whole_range(function, x, absolute):
    with np.errstate(all="ignore"):
        expected = function(x)
    (found,) = on_tape(lambda x: [function(x)], x)
    np.testing.assert_allclose(found, expected, rtol=4e-15, atol=absolute)


@pytest.mark.parametrize("function", [special.gammaln, special.psi, special.erfcx])
def test_a_function_of_positive_numbers_gives_nan_for_a_negative_one(function):
    assert np.isnan(on_tape(lambda x: [function(x)], np.array([-0.5, -9.5]))).all()


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (pt.sin, "sin"),
        (pt.linalg.cholesky, "Cholesky"),
        (lambda x: x**x, "power"),
        (lambda x: x[0].set(1), "Set"),
    ],
)
def test_a_missing_operation_is_named(build, name):
    x = pt.matrix()
    with pytest.raises(NotImplementedError, match=f"The tape has no operation .*{name}"):
        on_tape(lambda tensor: evaluate([build(x)], {x: tensor}), np.eye(3))


@pytest.mark.parametrize("threads", [1, 3])
def test_pages_share_one_tape_and_what_is_common_is_computed_once(threads):
    rng, tape = np.random.default_rng(0), Tape()
    data, scale, found = rng.normal(size=(7, 3, 20)), rng.normal(size=20), np.empty((20, 7))
    common = np.exp(Tensor.empty(tape, (20,), argument=0))
    Tensor.page_of(tape, found.T).assign((Tensor.page_of(tape, data) * common).sum(axis=0))
    tape.end_pages(7)
    program = Program(tape)
    with ThreadPoolExecutor(2) as pool:
        program(scale, pool=pool, threads=threads)
    np.testing.assert_allclose(found.T, data.sum(axis=1) * np.exp(scale), rtol=1e-13)
    assert [each.loops.kernel.operation for each in program.stages[0].instructions] == ["exp"]
