"""Holds the two numba kernels that all quantized types share: fitting blocks, and rounding them.

A block of 16 or 32 weights is stored as `scale * level + offset`, with a small integer level for
each weight. The kernels release the GIL. They are not closures, which would defeat numba's cache.
"""

import numpy as np
from numba import njit

from workbench import Table

# Blocks are fitted this many at a time, one per SIMD lane. The number was chosen by hand.
_LANES = 128
# The 16 levels of IQ4_NL, as ggml defines them.
_CURVE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_MIDPOINTS = tuple(np.float32((_CURVE[i] + _CURVE[i + 1]) / 2) for i in range(15))
_STEPS = tuple(np.float32(_CURVE[i + 1] - _CURVE[i]) for i in range(15))
_ONES = (np.float32(1),) * 15
_ZERO = np.float32(0)
_TWO = np.float32(2)
_TINY = np.float32(1e-30)

_kernel = njit(nogil=True, cache=True, fastmath=True, error_model="numpy")


@_kernel
def _sum_steps_below(value: np.float32, steps: tuple[np.float32, ...]) -> np.float32:
    """Sums the `steps` whose IQ4_NL midpoints lie below `value`, without branching."""
    total = _ZERO
    for index in range(15):
        total += steps[index] if value > _MIDPOINTS[index] else _ZERO
    return total


@_kernel
def _level(value: np.float32, lowest: np.float32, highest: np.float32, curved: bool) -> np.float32:
    """Rounds a scaled weight to the nearest level."""
    if curved:
        return lowest + _sum_steps_below(value, _STEPS)
    return np.float32(min(max(np.rint(value), lowest), highest))


@_kernel
def fit_blocks(
    blocks: Table,
    importance: Table,
    trials: Table,
    lowest: np.float32,
    highest: np.float32,
    with_offset: bool,
    curved: bool,
) -> tuple[Table, Table]:
    """Finds each block's scale and offset with the least weighted squared error over the trials.

    A trial gives the levels, possibly fractional, that two anchors of a block map to: its minimum
    and maximum, or without an offset, zero and its largest magnitude. The weights are rounded under
    that mapping, and least squares gives the best scale and offset for the resulting levels.

    `blocks` is `[count, size]` and `trials` is `[trials, 2]`. `importance` is
    `[blocks per row, size]`, the same for every row. Both results are `[count]`.
    """
    count, size = blocks.shape
    scales = np.zeros(count, np.float32)
    offsets = np.zeros(count, np.float32)
    # x holds the weights, w their importance, and q is a level. Every sum_ is weighted by w.
    x = np.zeros((size, _LANES), np.float32)
    w = np.zeros((size, _LANES), np.float32)
    bottom = np.empty(_LANES, np.float32)
    top = np.empty(_LANES, np.float32)
    slope = np.empty(_LANES, np.float32)
    shift = np.empty(_LANES, np.float32)
    sum_w = np.empty(_LANES, np.float32)
    sum_x = np.empty(_LANES, np.float32)
    sum_q = np.empty(_LANES, np.float32)
    sum_qq = np.empty(_LANES, np.float32)
    sum_qx = np.empty(_LANES, np.float32)
    best = np.empty(_LANES, np.float32)
    best_scale = np.empty(_LANES, np.float32)
    best_offset = np.empty(_LANES, np.float32)

    # Transposed like x, and repeated so that a batch can start at any block of a row.
    importance_by_lane = np.empty((size, len(importance) + _LANES), np.float32)
    for block in range(importance_by_lane.shape[1]):
        for j in range(size):
            importance_by_lane[j, block] = importance[block % len(importance), j]

    for first in range(0, count, _LANES):
        used = min(_LANES, count - first)
        batch = blocks[first : first + used]
        column = first % len(importance)
        for j in range(size):
            weights = importance_by_lane[j, column : column + used]
            for lane in range(used):
                x[j, lane] = batch[lane, j]
                w[j, lane] = weights[lane]

        for lane in range(_LANES):
            bottom[lane] = top[lane] = sum_w[lane] = sum_x[lane] = _ZERO
            best[lane] = best_scale[lane] = best_offset[lane] = _ZERO
        for j in range(size):
            for lane in range(_LANES):
                bottom[lane] = min(bottom[lane], x[j, lane])
                top[lane] = max(top[lane], x[j, lane])
                sum_w[lane] += w[j, lane]
                sum_x[lane] += w[j, lane] * x[j, lane]
        if not with_offset:
            for lane in range(_LANES):
                top[lane] = top[lane] if top[lane] > -bottom[lane] else bottom[lane]
                bottom[lane] = _ZERO

        for trial in range(len(trials)):
            low = trials[trial, 0]
            high = trials[trial, 1]
            for lane in range(_LANES):
                span = top[lane] - bottom[lane]
                slope[lane] = (high - low) / (span if abs(span) > _TINY else _TINY)
                shift[lane] = low - bottom[lane] * slope[lane]
                sum_q[lane] = sum_qq[lane] = sum_qx[lane] = _ZERO
            for j in range(0, size, 4):
                for lane in range(_LANES):
                    q1 = sum_q[lane]
                    qq = sum_qq[lane]
                    qx = sum_qx[lane]
                    for k in range(4):  # Four weights for each load and store of the sums.
                        value = x[j + k, lane]
                        q = _level(value * slope[lane] + shift[lane], lowest, highest, curved)
                        weighted = w[j + k, lane] * q
                        q1 = q1 + weighted
                        qq = qq + weighted * q
                        qx = qx + weighted * value
                    sum_q[lane] = q1
                    sum_qq[lane] = qq
                    sum_qx[lane] = qx
            for lane in range(_LANES):
                q1 = sum_q[lane]
                qq = sum_qq[lane]
                qx = sum_qx[lane]
                determinant = sum_w[lane] * qq - q1 * q1
                offset = (qq * sum_x[lane] - q1 * qx) / max(determinant, _TINY)
                # Formats store no positive offset, and with all levels equal any offset would fit.
                well_conditioned = determinant > np.float32(1e-5) * sum_w[lane] * qq
                offset = offset if well_conditioned else bottom[lane]
                offset = min(offset, _ZERO) if with_offset else _ZERO
                scale = (qx - offset * q1) / max(qq, _TINY)
                # The reduction in squared error, compared with storing all zeros.
                gain = scale * (qx - offset * q1) + offset * (
                    _TWO * sum_x[lane] - offset * sum_w[lane]
                )
                better = gain > best[lane]
                best[lane] = gain if better else best[lane]
                best_scale[lane] = scale if better else best_scale[lane]
                best_offset[lane] = offset if better else best_offset[lane]

        for lane in range(used):
            scales[first + lane] = best_scale[lane]
            offsets[first + lane] = best_offset[lane]
    return scales, offsets


@_kernel
def round_blocks(
    blocks: Table,
    scales: Table,
    offsets: Table,
    lowest: np.float32,
    highest: np.float32,
    curved: bool,
) -> Table:
    """Rounds each weight to its nearest level under the stored scale and offset.

    Returns `[count, size]` uint8 codes, in which the lowest level is 0.
    """
    halves = blocks.reshape(-1, 16)  # A fixed length lets the compiler vectorize the inner loop.
    codes = np.empty(halves.shape, np.uint8)
    block_shift = blocks.shape[1] // 32  # log2 of the halves in a block: 0 or 1.
    for half in range(len(halves)):
        scale = scales[half >> block_shift]
        offset = offsets[half >> block_shift]
        slope = np.float32(1) / (scale if abs(scale) > _TINY else _TINY)
        if curved:
            for j in range(16):
                codes[half, j] = np.int32(
                    _sum_steps_below((halves[half, j] - offset) * slope, _ONES)
                )
        else:
            for j in range(16):
                level = _level((halves[half, j] - offset) * slope, lowest, highest, False)
                codes[half, j] = np.int32(level - lowest)
    return codes.reshape(blocks.shape)
