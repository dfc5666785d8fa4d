"""ggml's block formats: the levels of each, how it stores its scales, and its bytes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType as Type

from workbench import Table
from workbench_plugins.export_gguf.kernels import fit_blocks, round_blocks

Trials = list[tuple[float, float]]


@dataclass(frozen=True)
class Format:
    block: int
    lowest: int
    highest: int
    trials: Trials
    """See `fit_blocks`. More trials give a smaller error, and take longer."""
    thorough_trials: Trials
    """With measured importance, it pays to look further for a fit that suits what matters."""
    store_scales: Callable[[Table, Table], tuple[Table, Table, Table]]
    """From the ideal scales and offsets: those that the file can hold, and their bytes."""
    pack: Callable[[Table, Table], list[Table]]
    """From the scales' bytes and the codes: the fields of each stored block, in order."""
    curved: bool = False


def encode(
    rows: Table, kind: Type, importance: Table | None = None, *, thorough: bool = False
) -> Table:
    """The bytes of float32 `rows`. `importance` weights the squared error of each column."""
    if kind == Type.F32:
        return rows.view(np.uint8)
    if kind == Type.F16:
        return _half(rows).view(np.uint8)
    form = FORMATS[kind]
    blocks = rows.reshape(-1, form.block)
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
    scales, offsets, head = form.store_scales(*ideal)
    codes = round_blocks(blocks, scales, offsets, *levels, form.curved)
    return np.hstack(form.pack(head, codes.reshape(len(head), -1))).reshape(len(rows), -1)


def _half(values: Table) -> Table:
    with np.errstate(over="raise"):
        return values.astype(np.float16)


def _bytes(halves: Table) -> Table:
    return halves.view(np.uint8).reshape(-1, 2)


def _own_scale(scales: Table, offsets: Table) -> tuple[Table, Table, Table]:
    stored = _half(scales)
    return stored.astype(np.float32), offsets, _bytes(stored)


def _own_scale_and_offset(scales: Table, offsets: Table) -> tuple[Table, Table, Table]:
    scales = _half(scales)
    offsets = _half(offsets)
    head = np.hstack([_bytes(scales), _bytes(offsets)])
    return scales.astype(np.float32), offsets.astype(np.float32), head


def _shared_unit(values: Table, group: int, most: int) -> tuple[Table, Table, Table]:
    """K-quants store each value as a whole multiple of its group's float16 unit.

    The largest magnitude becomes `most`. Gives stored values, multiples and the units' bytes.
    """
    groups = np.ascontiguousarray(values.reshape(-1, group).T)
    high = groups.max(axis=0)
    low = groups.min(axis=0)
    extreme = np.where(high > -low, high, low) if most < 0 else high
    # Rounded away from zero: a tiny unit has few digits, and a lower one would clip the largest.
    ideal = extreme / most
    units = _half(ideal + np.copysign(np.float32(2**-25), ideal))
    unit = units.astype(np.float32)
    multiples = np.rint(groups / np.where(unit == 0, 1, unit))
    multiples = multiples.clip(*((most, -most - 1) if most < 0 else (0, most)))
    return (multiples * unit).T.ravel(), multiples.T.astype(np.int8).view(np.uint8), _bytes(units)


def _six_bit_scales(middle: float) -> Callable[[Table, Table], tuple[Table, Table, Table]]:
    def store(ideal: Table, offsets: Table) -> tuple[Table, Table, Table]:
        scales, s, unit = _shared_unit(ideal, 8, 63)
        # The offset makes up for the rounded scale, so that the middle level stays in place.
        depths, m, depth_unit = _shared_unit(
            np.maximum((scales - ideal) * middle - offsets, 0), 8, 63
        )
        packed = [
            s[:, :4] | s[:, 4:] >> 4 << 6,
            m[:, :4] | m[:, 4:] >> 4 << 6,
            s[:, 4:] & 15 | m[:, 4:] << 4,
        ]
        return scales, -depths, np.hstack([unit, depth_unit, *packed])

    return store


def _eight_bit_scales(ideal: Table, offsets: Table) -> tuple[Table, Table, Table]:
    scales, multiples, unit = _shared_unit(ideal, 16, -128)
    return scales, offsets, np.hstack([multiples, unit])


def _bits(codes: Table, first: int, width: int, stride: int) -> Table:
    """Bits `first` to `first + width` of each code. Codes `stride` apart share a byte."""
    # Eight codes a word: no bit crosses into a neighbour, as each is masked before it moves up.
    words = codes.view(np.uint64).reshape(-1, 8 // width, stride // 8)
    mask = np.uint64(((1 << width) - 1) * 0x0101010101010101)
    parts = (words >> np.uint64(first)) & mask
    packed = parts[:, 0].copy()
    for place in range(1, 8 // width):
        packed |= parts[:, place] << np.uint64(place * width)
    return packed.view(np.uint8).reshape(len(codes), -1)


def _four_bits(head: Table, codes: Table) -> list[Table]:
    return [head, _bits(codes, 0, 4, 16)]


def _five_bits(head: Table, codes: Table) -> list[Table]:
    fifth = np.packbits(codes & 16, bitorder="little").reshape(-1, 4)
    return [head, fifth, _bits(codes, 0, 4, 16)]


def _whole_bytes(head: Table, codes: Table) -> list[Table]:
    return [head, codes - np.uint8(127)]


def _q4_k(head: Table, codes: Table) -> list[Table]:
    return [head, _bits(codes, 0, 4, 32)]


def _q5_k(head: Table, codes: Table) -> list[Table]:
    return [head, _bits(codes, 4, 1, 32), _bits(codes, 0, 4, 32)]


def _q6_k(head: Table, codes: Table) -> list[Table]:
    return [_bits(codes, 0, 4, 64), _bits(codes, 4, 2, 32), head]


def _peak(first: float, last: float, count: int) -> Trials:
    """The largest magnitude lands on levels from `first` to `last`."""
    return [(0, level) for level in np.linspace(first, last, count).tolist()]


def _ends(highest: int) -> tuple[Trials, Trials]:
    """The minimum and the maximum land a little inside or outside the levels."""
    quick = np.linspace(-0.4, 0.4, 3).tolist()
    wide = np.linspace(-0.7, 1.4, 8).tolist()
    return (
        [(-low, highest + high) for low in quick for high in quick],
        [(-low, highest + high) for low in wide for high in wide],
    )


_Q4_0 = _peak(-9, -6.8, 12), _peak(-10.5, -6, 44) + _peak(5.5, 8.5, 20)
_Q5_0 = _peak(-16.9, -13.9, 16), _peak(-18.5, -12, 44) + _peak(12, 16.5, 20)
_Q6_K = _peak(-32.5, -28, 16), _peak(-33.5, -24, 64)
_Q8_0 = _peak(121, 127, 13), _peak(115, 127, 32)
_IQ4_NL = _peak(-141, -106, 6) + _peak(99, 127, 5), _peak(-165, -90, 26) + _peak(80, 145, 22)

FORMATS = {
    Type.Q4_0: Format(32, -8, 7, *_Q4_0, _own_scale, _four_bits),
    Type.IQ4_NL: Format(32, -127, 113, *_IQ4_NL, _own_scale, _four_bits, curved=True),
    Type.Q5_0: Format(32, -16, 15, *_Q5_0, _own_scale, _five_bits),
    Type.Q5_1: Format(32, 0, 31, *_ends(31), _own_scale_and_offset, _five_bits),
    Type.Q8_0: Format(32, -127, 127, *_Q8_0, _own_scale, _whole_bytes),
    Type.Q4_K: Format(32, 0, 15, *_ends(15), _six_bit_scales(7.5), _q4_k),
    Type.Q5_K: Format(32, 0, 31, *_ends(31), _six_bit_scales(15.5), _q5_k),
    Type.Q6_K: Format(16, -32, 31, *_Q6_K, _eight_bit_scales, _q6_k),
}
