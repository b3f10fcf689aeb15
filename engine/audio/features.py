"""Audio features, shared by training and serving."""

import math
from functools import lru_cache

import cv2
import numpy as np
import webrtcvad
from python_speech_features import get_filterbanks, lifter
from scipy.fft import dct, irfft, rfft

from ..arrays import Floats
from ..media import FPS

SAMPLE_RATE = 16000
BLOCK_SIZE = SAMPLE_RATE // FPS
ROWS_PER_BLOCK = 4  # of MFCCs in a block
WINDOW_ROWS, COEFFICIENTS = 28, 12
MEL_BANDS = 40
PRE_EMPHASIS = 0.97
FFT_SIZE = 512
MEL_FILTERBANK = np.ascontiguousarray(
    get_filterbanks(MEL_BANDS, FFT_SIZE, SAMPLE_RATE).T, np.float32
)  # (bins, BANDS)

# A row's taper falls fast at its end, so that the newest sound counts: look-ahead is scarce.
TAPER = np.concatenate([np.hanning(640)[:320], np.hanning(160)[80:]]).astype(np.float32)

# The cues, in order: prosody, the level, webrtcvad's two votes, the harmonics' depth and
# steadiness in each octave, and the rows' mel spectra.
PROSODY_SIZE = (
    ROWS_PER_BLOCK + 2
)  # each row's loudness under the recent peak, then voicing and pitch
_OCTAVES = [4, 32, 64, 128, 256]  # edges, in bins of the long spectrum
FEATURE_SIZE = PROSODY_SIZE + 1 + 2 + 2 * (len(_OCTAVES) - 1) + ROWS_PER_BLOCK * MEL_BANDS

_HOP = BLOCK_SIZE // ROWS_PER_BLOCK
_LONG = 1024  # samples: enough to resolve a low voice's harmonics
_FLOOR = np.float32(1e-10)  # power, under the rounding noise of 16-bit sound
_LOUDNESS_UNIT = 4  # nepers of power
_PEAK_FALL = 0.02  # nepers of power a block, about 2 dB a second
_PITCHES = np.geomspace(65, 800, 96)


class FeatureExtractor:
    """The features of one stream. Any division into whole blocks gives the same result.

    Training passes a bent `filterbank` in place of MEL, to hear one throat as many.
    """

    def __init__(self, filterbank: Floats = MEL_FILTERBANK) -> None:
        self._filterbank = filterbank
        self._past = np.zeros(len(_LONG_TAPER) - BLOCK_SIZE, np.float32)
        self._ripple = np.zeros((1, _OCTAVES[-1]), np.float32)
        self._peak = float(np.log(_FLOOR))
        self._vad = webrtcvad.Vad(2)

    def __call__(self, blocks: Floats) -> tuple[Floats, Floats]:
        """MFCC rows (n * ROWS, COEFFICIENTS) and cues (n, CUES) of samples (n * BLOCK,)."""
        count = len(blocks) // BLOCK_SIZE
        sound = np.concatenate([self._past, blocks], dtype=np.float32)
        self._past = sound[len(blocks) :]

        sharpened = sound[1:] - np.float32(PRE_EMPHASIS) * sound[:-1]
        rows = _last_windows(sharpened, count * ROWS_PER_BLOCK, len(TAPER), _HOP)
        mel = _power(rows * TAPER, FFT_SIZE) @ self._filterbank + _FLOOR
        spectra: Floats = np.log(mel)
        loudness = np.log(mel @ _SPEECH_BAND).reshape(count, ROWS_PER_BLOCK)
        peak = self._follow_peak(loudness.max(axis=1))[:, None]
        depth, steadiness, voicing, pitch = self._harmonics(sound, count)
        cues = [
            np.maximum(loudness - peak, -14) / _LOUDNESS_UNIT + 1,
            voicing,
            pitch,
            peak / 6 + 1.5,
            self._votes(blocks).reshape(count, 2),
            depth,
            steadiness,
            (spectra.reshape(count, ROWS_PER_BLOCK, MEL_BANDS) - loudness[..., None]).reshape(
                count, -1
            )
            / 3
            + 1.5,
        ]
        return spectra @ _CEPSTRUM, np.concatenate(cues, axis=1, dtype=np.float32)

    def _follow_peak(self, loudness: Floats) -> Floats:
        fall = _PEAK_FALL * np.arange(1, len(loudness) + 1)
        peak = np.maximum.accumulate(np.maximum(loudness + fall, self._peak)) - fall
        self._peak = float(peak[-1])
        return peak

    def _harmonics(self, sound: Floats, count: int) -> tuple[Floats, Floats, Floats, Floats]:
        """An instrument's partials stay put from block to block; a voice's glide."""
        power = _power(_last_windows(sound, count, _LONG, BLOCK_SIZE) * _LONG_TAPER, _LONG)
        spectrum = np.log(power[:, : _OCTAVES[-1]] + _FLOOR)
        ripple = spectrum - _product(spectrum, _ENVELOPE)
        before = np.concatenate([self._ripple, ripple[:-1]])
        self._ripple = ripple[-1:]
        depth: Floats = (ripple * ripple) @ _OCTAVE_MEANS
        steadiness = (ripple * before) @ _OCTAVE_MEANS / (depth + 1)
        salience = _product(ripple, _COMBS)
        voicing = salience.max(axis=1, keepdims=True)
        pitch = _OCTAVES_FROM_MIDDLE[salience.argmax(axis=1), None] * np.minimum(voicing, 1) ** 2
        return np.sqrt(depth) - 1.0, 2 * steadiness, voicing, pitch

    def _votes(self, blocks: Floats) -> Floats:
        pcm = (np.minimum(np.maximum(blocks, -1), 1) * 32767).astype(np.int16).tobytes()
        halves = range(0, len(pcm), BLOCK_SIZE)  # 20 ms are BLOCK bytes
        return np.array(
            [self._vad.is_speech(pcm[i : i + BLOCK_SIZE], SAMPLE_RATE) for i in halves], np.float32
        )


def decibels_under_peak(cues: Floats) -> float:
    """How far one block's loudness lies under the stream's recent peak."""
    return (
        (1 - sum(cues[:ROWS_PER_BLOCK].tolist()) / ROWS_PER_BLOCK)
        * _LOUDNESS_UNIT
        * 10
        / math.log(10)
    )


def _last_windows(sound: Floats, count: int, length: int, hop: int) -> Floats:
    """A view (count, length) of contiguous samples, whose last row ends where they end."""
    start = len(sound) - length - (count - 1) * hop
    size = sound.itemsize
    return np.ndarray((count, length), sound.dtype, sound, start * size, (hop * size, size))


def _product(rows: Floats, matrix: Floats) -> Floats:
    """OpenBLAS wakes its threads for one row, though not for two, and they then spin."""
    return (np.concatenate([rows, rows[:1]]) @ matrix)[:-1]


def _power(windows: Floats, size: int) -> Floats:
    # OpenCV's transform has less overhead than scipy's, and on one block that is most of it.
    padded = np.zeros((len(windows), size), np.float32)
    padded[:, : windows.shape[1]] = windows
    spectrum = cv2.dft(padded, flags=cv2.DFT_ROWS | cv2.DFT_COMPLEX_OUTPUT)[:, : size // 2 + 1]
    squares = np.square(spectrum, dtype=np.float32)
    return (squares[..., 0] + squares[..., 1]) * np.float32(1 / size)


def _columns(matrix: Floats) -> Floats:
    """Weights (inputs, outputs), each column scaled to a total size of one."""
    return np.ascontiguousarray(matrix / np.abs(matrix).sum(axis=0), np.float32)


# Undoes most of the pre-emphasis, so that a vowel is louder than a hiss.
_SPEECH_BAND = np.minimum(np.geomspace(4, 0.05, MEL_BANDS), np.arange(MEL_BANDS)).astype(np.float32)
_CEPSTRUM = np.asarray(dct(np.eye(MEL_BANDS), norm="ortho"))[:, : COEFFICIENTS + 1]
_CEPSTRUM = np.ascontiguousarray(lifter(_CEPSTRUM)[:, 1:], np.float32)

_LONG_TAPER = np.hanning(_LONG).astype(np.float32)
_BINS = np.arange(_OCTAVES[-1])[:, None]
_ENVELOPE = _columns(np.exp(-0.5 * ((_BINS - _BINS.T) / 12) ** 2))
_OCTAVE_MEANS = _columns(np.where((_OCTAVES[:-1] <= _BINS) & (_OCTAVES[1:] > _BINS), 1.0, 0.0))
_HERTZ = _BINS * SAMPLE_RATE / _LONG
_COMBS = _columns(
    np.where(_HERTZ > _PITCHES / 4, np.cos(2 * np.pi * _HERTZ / _PITCHES), 0)
    / np.exp(_HERTZ / 1000)
)
_OCTAVES_FROM_MIDDLE = np.log2(_PITCHES / 160).astype(np.float32)


class FeatureStream:
    def __init__(self) -> None:
        self._analyser = FeatureExtractor()
        self._before = np.zeros(0, np.float32)
        self._window = np.zeros((WINDOW_ROWS, COEFFICIENTS), np.float32)

    def hear(self, block: Floats) -> tuple[Floats, Floats]:
        """The MFCC window (WINDOW_ROWS, COEFFICIENTS) and cues (CUES,) that end with this 40 ms."""
        rows, cues = self._analyser(resample_block(self._before, block))
        self._before = block.copy()
        self._window = np.concatenate([self._window[ROWS_PER_BLOCK:], rows])
        return self._window, cues[0]


def resample_block(before: Floats, block: Floats) -> Floats:
    """A block as BLOCK samples, using no sound past its end.

    A streaming resampler holds samples back, which would add to the look-ahead. This one takes
    the past from the block `before`, and the future from the block's own mirror image.
    """
    size = len(block)
    if size == BLOCK_SIZE:
        return block
    past = np.zeros(size // 2, np.float32)
    known = min(len(before), len(past))
    past[len(past) - known :] = before[len(before) - known :]
    future = 2 * block[-1] - block[-2 : -2 - (size - len(past)) : -1]
    fade_out, band = _tapers(size)
    spectrum = np.asarray(rfft(np.concatenate([block, future * fade_out, past])))
    return np.asarray(irfft(spectrum[: len(band)] * band, 2 * BLOCK_SIZE))[:BLOCK_SIZE]


@lru_cache(maxsize=16)
def _tapers(size: int) -> tuple[Floats, Floats]:
    """The fade of the mirror image, and the gain of each frequency that both rates can hold."""
    fade_out = np.cos(np.linspace(0, np.pi / 2, size - size // 2)) ** 2
    edge = np.clip(np.linspace(20, 0, min(size, BLOCK_SIZE) + 1), 0, 1)
    band = np.sin(np.pi / 2 * edge) ** 2 * BLOCK_SIZE / size
    return fade_out.astype(np.float32), band.astype(np.float32)
