"""Defines ggml's block formats: the levels of each, how it stores its scales, and its bytes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType as Type

from workbench import Table
from workbench_plugins.export_gguf.kernels import fit_blocks, round_blocks

Trials = list[tuple[float, float]]


@dataclass(frozen=True)
class Format:
    """Describes how to fit and store the blocks of one quantized type."""

    block: int
    """How many weights share a scale."""
    lowest: int
    highest: int
    """The range of the integer levels. A format whose lowest level is 0 has an offset."""
    trials: Trials
    """See `fit_blocks`. More trials give a smaller error, and take longer."""
    thorough_trials: Trials
    """A wider search, which pays off when the importance was measured on a corpus."""
    store_scales: Callable[[Table, Table], tuple[Table, Table, Table]]
    """Rounds the fitted scales and offsets to storable values. Returns both and their bytes."""
    pack: Callable[[Table, Table], list[Table]]
    """Takes the scales' bytes and the codes, and returns the fields of each stored block."""
    curved: bool = False
    """Whether the levels are the non-uniform ones of IQ4_NL."""


def encode(
    rows: Table, kind: Type, importance: Table | None = None, *, thorough: bool = False
) -> Table:
    """Quantizes float32 `[rows, columns]` values, and returns `[rows, bytes per row]` uint8.

    `importance` is `[columns]`, and weights the squared error of each column.
    """
    if kind == Type.F32:
        return rows.view(np.uint8)
    if kind == Type.F16:
        return _half(rows).view(np.uint8)
    form = FORMATS[kind]
    blocks = rows.reshape(-1, form.block)  # [blocks, block]
    weights = np.ones(form.block) if importance is None else importance
    levels = np.float32(form.lowest), np.float32(form.highest)
    ideal = fit_blocks(
        blocks,
        weights.astype(np.float32).reshape(-1, form.block),
        np.array(form.thorough_trials if thorough else form.trials, np.float32),
        *levels,
        form.lowest == 0,
        form.curved,
    )
    scales, offsets, header = form.store_scales(*ideal)
    codes = round_blocks(blocks, scales, offsets, *levels, form.curved)
    fields = form.pack(header, codes.reshape(len(header), -1))  # Each [stored blocks, bytes].
    return np.hstack(fields).reshape(len(rows), -1)


def _half(values: Table) -> Table:
    """Converts to float16, and raises `FloatingPointError` on overflow."""
    with np.errstate(over="raise"):
        return values.astype(np.float16)


def _bytes(halves: Table) -> Table:
    return halves.view(np.uint8).reshape(-1, 2)


def _half_scale(scales: Table, offsets: Table) -> tuple[Table, Table, Table]:
    """Stores each block's scale as a float16."""
    stored = _half(scales)
    return stored.astype(np.float32), offsets, _bytes(stored)


def _half_scale_and_offset(scales: Table, offsets: Table) -> tuple[Table, Table, Table]:
    """Stores each block's scale and offset as two float16s."""
    scales = _half(scales)
    offsets = _half(offsets)
    header = np.hstack([_bytes(scales), _bytes(offsets)])
    return scales.astype(np.float32), offsets.astype(np.float32), header


def _quantize_scales(values: Table, group: int, extreme_code: int) -> tuple[Table, Table, Table]:
    """Rounds each value to an integer multiple of its group's float16 unit, as K-quants do.

    The largest magnitude in a group gets `extreme_code`. Returns the rounded values, the multiples
    as `[groups, group]`, and the units' bytes as `[groups, 2]`.
    """
    groups = np.ascontiguousarray(values.reshape(-1, group).T)  # [group, groups]
    high = groups.max(axis=0)
    low = groups.min(axis=0)
    extreme = np.where(high > -low, high, low) if extreme_code < 0 else high
    # Rounded away from zero: a tiny unit has few digits, and a lower one would clip the largest.
    ideal = extreme / extreme_code
    units = _half(ideal + np.copysign(np.float32(2**-25), ideal))
    unit = units.astype(np.float32)
    multiples = np.rint(groups / np.where(unit == 0, 1, unit))
    bounds = (extreme_code, -extreme_code - 1) if extreme_code < 0 else (0, extreme_code)
    multiples = multiples.clip(*bounds)
    return (multiples * unit).T.ravel(), multiples.T.astype(np.int8).view(np.uint8), _bytes(units)


def _six_bit_scales(middle: float) -> Callable[[Table, Table], tuple[Table, Table, Table]]:
    """Returns the `store_scales` of Q4_K or Q5_K: 6-bit scales and mins, in groups of 8 blocks."""

    def store(ideal: Table, offsets: Table) -> tuple[Table, Table, Table]:
        scales, scale_codes, unit = _quantize_scales(ideal, 8, 63)
        # The offset makes up for the rounded scale, so that the middle level does not move.
        ideal_mins = np.maximum((scales - ideal) * middle - offsets, 0)
        mins, min_codes, min_unit = _quantize_scales(ideal_mins, 8, 63)
        packed = [
            scale_codes[:, :4] | scale_codes[:, 4:] >> 4 << 6,
            min_codes[:, :4] | min_codes[:, 4:] >> 4 << 6,
            scale_codes[:, 4:] & 15 | min_codes[:, 4:] << 4,
        ]
        return scales, -mins, np.hstack([unit, min_unit, *packed])

    return store


def _eight_bit_scales(ideal: Table, offsets: Table) -> tuple[Table, Table, Table]:
    """Stores Q6_K's signed 8-bit scales, in groups of 16 blocks."""
    scales, multiples, unit = _quantize_scales(ideal, 16, -128)
    return scales, offsets, np.hstack([multiples, unit])


def _pack_bits(codes: Table, first: int, width: int, stride: int) -> Table:
    """Packs `width` bits of each code, from bit `first` on. Codes `stride` apart share a byte."""
    # A uint64 holds eight codes. Masking before the left shift keeps each in its byte.
    words = codes.view(np.uint64).reshape(-1, 8 // width, stride // 8)
    mask = np.uint64(((1 << width) - 1) * 0x0101010101010101)
    parts = (words >> np.uint64(first)) & mask
    packed = parts[:, 0].copy()
    for index in range(1, 8 // width):
        packed |= parts[:, index] << np.uint64(index * width)
    return packed.view(np.uint8).reshape(len(codes), -1)


def _four_bits(header: Table, codes: Table) -> list[Table]:
    return [header, _pack_bits(codes, 0, 4, 16)]


def _five_bits(header: Table, codes: Table) -> list[Table]:
    fifth = np.packbits(codes & 16, bitorder="little").reshape(-1, 4)
    return [header, fifth, _pack_bits(codes, 0, 4, 16)]


def _whole_bytes(header: Table, codes: Table) -> list[Table]:
    return [header, codes - np.uint8(127)]


def _q4_k(header: Table, codes: Table) -> list[Table]:
    return [header, _pack_bits(codes, 0, 4, 32)]


def _q5_k(header: Table, codes: Table) -> list[Table]:
    return [header, _pack_bits(codes, 4, 1, 32), _pack_bits(codes, 0, 4, 32)]


def _q6_k(header: Table, codes: Table) -> list[Table]:
    return [_pack_bits(codes, 0, 4, 64), _pack_bits(codes, 4, 2, 32), header]


def _peak_trials(first: float, last: float, count: int) -> Trials:
    """Returns trials that map a block's largest magnitude to levels from `first` to `last`."""
    return [(0, level) for level in np.linspace(first, last, count).tolist()]


def _range_trials(highest: int) -> tuple[Trials, Trials]:
    """Returns quick and thorough trials that map a block's range to about `0..highest`."""
    quick = np.linspace(-0.4, 0.4, 3).tolist()
    wide = np.linspace(-0.7, 1.4, 8).tolist()
    return (
        [(-low, highest + high) for low in quick for high in quick],
        [(-low, highest + high) for low in wide for high in wide],
    )


# The quick and the thorough trials of each format. The ranges and counts were chosen by hand.
_Q4_0 = _peak_trials(-9, -6.8, 12), _peak_trials(-10.5, -6, 44) + _peak_trials(5.5, 8.5, 20)
_Q5_0 = _peak_trials(-16.9, -13.9, 16), _peak_trials(-18.5, -12, 44) + _peak_trials(12, 16.5, 20)
_Q6_K = _peak_trials(-32.5, -28, 16), _peak_trials(-33.5, -24, 64)
_Q8_0 = _peak_trials(121, 127, 13), _peak_trials(115, 127, 32)
_IQ4_NL = (
    _peak_trials(-141, -106, 6) + _peak_trials(99, 127, 5),
    _peak_trials(-165, -90, 26) + _peak_trials(80, 145, 22),
)

FORMATS = {
    Type.Q4_0: Format(32, -8, 7, *_Q4_0, _half_scale, _four_bits),
    Type.IQ4_NL: Format(32, -127, 113, *_IQ4_NL, _half_scale, _four_bits, curved=True),
    Type.Q5_0: Format(32, -16, 15, *_Q5_0, _half_scale, _five_bits),
    Type.Q5_1: Format(32, 0, 31, *_range_trials(31), _half_scale_and_offset, _five_bits),
    Type.Q8_0: Format(32, -127, 127, *_Q8_0, _half_scale, _whole_bytes),
    Type.Q4_K: Format(32, 0, 15, *_range_trials(15), _six_bit_scales(7.5), _q4_k),
    Type.Q5_K: Format(32, 0, 31, *_range_trials(31), _six_bit_scales(15.5), _q5_k),
    Type.Q6_K: Format(16, -32, 31, *_Q6_K, _eight_bit_scales, _q6_k),
}
