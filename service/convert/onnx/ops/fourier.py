"""Fourier transforms as matrix products, which every target has. On a CPU they take half the time of LiteRT's FFT."""

import numpy as np

from service.analysis.fourier import real_transform
from service.convert.onnx import shaping
from service.convert.onnx.emit import FLOAT, add, build, floor_div, mul, sub, tensor
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.convolutions import convolution
from service.convert.onnx.ops.products import dense
from service.convert.onnx.shaping import cut, move_axis, reshape, size, sizes, squeeze, unsqueeze
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value

# A shorter transform is one small matrix. From here on a power of two is done in two stages.
_SHORTEST_FFT = 1024
_LONGEST_MATRIX = 8192


def _has_fft(length: int) -> bool:
    return length >= _SHORTEST_FFT and length & (length - 1) == 0


def _real_fft(x: Value, length: int) -> Value:
    """Along the last axis, as [..., length / 2 + 1, 2]."""
    parts = real_transform(build, reshape(x, [-1, 1, size(x, -1)]), 1, length)
    return shaping.stack([reshape(part, [*sizes(x)[:-1], length // 2 + 1]) for part in parts], -1)


@translates("STFT")
def short_time_fourier_transform(node: Node) -> Value:
    signal = node.x if node.x.rank == 3 else unsqueeze(node.x, [-1])
    if signal.shape[-1] != 1:
        raise CannotBuild("its signal is complex")
    window = node.constant(2, "window") if node.optional(2) else np.ones(node.constant(3, "frame_length").item())
    length, step = len(window), int(node.constant(1, "frame_step").item())
    if node["onesided"] and _has_fft(length):
        return _real_fft(mul(_frames(squeeze(signal, [2]), length, step), tensor(window, FLOAT)), length)
    bins = length // 2 + 1 if node["onesided"] else length
    waves = np.fft.fft(np.diag(window), axis=0)[:bins]
    filters = tensor(np.stack([waves.real, waves.imag], 1).reshape(2 * bins, 1, -1), FLOAT)
    attributes = {"group": 1, "strides": [step], "auto_pad": "NOTSET"}
    frames = move_axis(convolution(node.like([move_axis(signal, -1, 1), filters], attributes)), 1, -1)
    return reshape(frames, [*sizes(frames)[:2], bins, 2])


def _frames(signal: Value, length: int, step: int) -> Value:
    """As [batch, frames, length]. It gathers the longest pieces that all frames are made of."""
    piece, (batch, samples) = int(np.gcd(length, step)), sizes(signal)
    count, whole = add(floor_div(sub(samples, length), step), 1), floor_div(samples, piece)
    pieces = reshape(cut(signal, 1, 0, mul(whole, piece)), [batch, whole, piece])
    places = add(shaping.along(mul(shaping.iota(count), step // piece), 0, 2), np.arange(length // piece))
    return reshape(shaping.gather(pieces, places, 1), [batch, count, length])


@translates("DFT")
def fourier_transform(node: Node) -> Value:
    axis = int(node.constant(2, "axis").item()) if node.optional(2) else node.setting("axis", -2)
    x = move_axis(node.x, axis := shapes.from_front(axis, node.x.rank), -2)
    [given, parts] = shaping.fixed(x.shape[-2:], "its length")
    to_real = bool(node["inverse"] and node["onesided"])
    length = int(node.constant(1, "dft_length").item()) if node.optional(1) else 2 * given - 2 if to_real else given
    read = min(given, length // 2 + 1 if to_real else length)
    x = cut(x, -2, 0, read)
    if parts == 1 and node["onesided"] and not node["inverse"] and _has_fft(length):
        return move_axis(_real_fft(squeeze(x, [-1]), length), -2, axis)
    if length > _LONGEST_MATRIX:
        raise CannotBuild(f"beyond {_LONGEST_MATRIX} points, it must be real and one-sided, and a power of two long")
    transform = np.fft.irfft if to_real else np.fft.ifft if node["inverse"] else np.fft.fft
    waves = np.stack([transform(np.eye(read) * unit, length) for unit in (1, 1j)[:parts]], 1)
    waves = waves[..., : length // 2 + 1] if node["onesided"] and not to_real else waves
    matrix = np.stack([waves.real, waves.imag][: 2 - to_real], -1)
    y = dense(shaping.merged(x, *[1] * (x.rank - 2), 2), tensor(matrix.reshape(read * parts, -1).T, FLOAT))
    return move_axis(reshape(y, [*sizes(x)[:-2], *matrix.shape[2:]]), -2, axis)
