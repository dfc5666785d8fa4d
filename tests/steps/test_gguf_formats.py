"""The quantizers, against the gguf package's decoders and its own plain quantizers."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from workbench_plugins.export_gguf.formats import FORMATS, encode

each_type = pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
BITS = {
    kind: 4 if form.curved else np.log2(form.highest - form.lowest + 1)
    for kind, form in FORMATS.items()
}


def weights(seed, rows=37, columns=768):
    return (np.random.default_rng(seed).standard_t(8, (rows, columns)) * 0.02).astype(np.float32)


def round_trip(values, kind, *arguments, **options):
    return gguf.dequantize(encode(values, kind, *arguments, **options), kind)


@each_type
@pytest.mark.parametrize("seed", range(3))
def test_the_error_is_what_the_bits_allow(kind, seed):
    values = weights(seed) * 4.0**seed
    error = np.linalg.norm(values - round_trip(values, kind)) / np.linalg.norm(values)
    assert error < 1.6 / 2 ** BITS[kind]


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q5_0, Type.Q5_1, Type.Q8_0])
def test_searching_beats_plain_rounding(kind):
    values = weights(0)
    plain = gguf.dequantize(gguf.quantize(values, kind), kind)
    assert np.linalg.norm(values - round_trip(values, kind)) < np.linalg.norm(values - plain)


@each_type
def test_zeros_constants_one_sign_and_spikes(kind):
    values = np.abs(weights(1, rows=7))
    values[0], values[1], values[2] = 0, 0.5, -0.5
    values[3] *= -1
    values[4, ::256] = 300
    values[5] *= 1e-3
    error = np.abs(values - round_trip(values, kind)).max(axis=1)
    coarsest_scale = 128 * 2**-25  # A float16 scale has no finer steps than this.
    assert (error <= np.abs(values).max(axis=1) * 2.5 / 2 ** BITS[kind] + coarsest_scale).all()


@each_type
def test_important_columns_get_a_smaller_error(kind):
    values, important = weights(2), np.random.default_rng(0).random(768) < 0.06
    weighted = round_trip(values, kind, np.where(important, 300, 1), thorough=True)
    errors = [
        np.linalg.norm((values - back)[:, important])
        for back in (weighted, round_trip(values, kind))
    ]
    assert errors[0] < 0.8 * errors[1]


@each_type
def test_a_row_does_not_depend_on_its_neighbours(kind):
    values, importance = weights(3), np.random.default_rng(0).random(768)
    assert np.array_equal(
        encode(values, kind, importance)[20:], encode(values[20:], kind, importance)
    )
