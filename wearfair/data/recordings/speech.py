"""Clips of speech, a sample each: cepstra, spectral shape and the first three formants."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.archives import open_bytes
from wearfair.data.recordings.files import File, is_table
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.labels import classify
from wearfair.data.recordings.windows import Floats
from wearfair.data.tables import Table
from wearfair.data.values import name_key
from wearfair.errors import UserError

FILE_COLUMNS = ("file", "filename", "path", "clip", "audio")

_RATE = 16_000  # every clip is resampled to this, so that the recorder's own rate is not a feature
_FRAME, _HOP, _BINS = 400, 160, 512  # 25 ms every 10 ms
_BANDS, _CEPSTRA, _POLES = 40, 13, 16
_QUIET = 10 ** (-30 / 10)  # frames 30 dB under the loudest are pauses
_WIDEST_FORMANT = 600  # Hz


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")


def read_speech(job: Preparation) -> pl.DataFrame:
    listings = [path for path in job.sources if is_table(path)]
    listings += [job.label_file] if job.label_file and not job.labels else []
    frames = [_listed(path, job) for path in listings] if listings else [_found(job)]
    return pl.concat(frames, how="diagonal").fill_nan(None)


def _found(job: Preparation) -> pl.DataFrame:
    """Clips whose paths say whose they are and what their label is."""
    files = job.files(is_audio, "audio files")
    names = Table.of(str(job.sources[0]), label=[file.fields.get("label") for file in files])
    return pl.DataFrame([_describe(_load(file.path, None, None)) for file in files]).with_columns(
        participant=pl.Series([job.people.of_file(file) for file in files]),
        label=classify(names, "label", job.recipe, job.notes),
    )


def _listed(listing: Path, job: Preparation) -> pl.DataFrame:
    """Clips that a table names, each a whole file or its part from `start` to `end` seconds."""
    with job.open(File(listing, listing, {})) as export:
        listed = job.read(export, numbers=lambda _: False)
    spelled = {name_key(column.name): column for column in listed.table.frame}
    table = listed.table.with_frame(pl.DataFrame(spelled))
    if not listed.id_column and not job.participant:
        raise UserError(f"{listing} needs a column 'participant' that says who speaks in each clip.")
    column = next((name for name in FILE_COLUMNS if name in table.frame), None)
    if column is None:
        raise UserError(f"{listing} needs a column 'file' that names each clip's audio file.")
    folders = [*(source for source in job.sources if source.is_dir()), listing.parent]
    bounds = [
        table.numbers(name) if name in table.frame else [None] * table.frame.height
        for name in ("start", "end")
    ]
    rows = []
    for row, (name, start, end) in enumerate(zip(table.filled(column), *bounds, strict=True)):
        places = (
            folder / (name.replace("\\", "/") + suffix) for folder in folders for suffix in ("", ".wav")
        )
        try:
            path = next((place for place in places if place.is_file()), None)
            if path is None:
                raise UserError(f"there is no file {name!r} in {folders[0]}")
            rows.append(_describe(_load(path, start, end)))
        except UserError as error:
            raise table.error(row, column, str(error).removesuffix(".")) from None
    kept = table.frame.select(pl.selectors.by_name("participant", "label", "time", require_all=False))
    return pl.DataFrame(rows).hstack(kept) if rows else kept


def _load(path: Path, start: float | None, end: float | None) -> Floats:
    try:
        import soundfile
    except ImportError:
        raise UserError(
            'Reading audio needs the speech extra. In a clone, run: pip install ".[speech]"'
        ) from None
    from scipy.signal import resample_poly

    try:
        with open_bytes(path) as file, soundfile.SoundFile(file) as audio:
            rate, length = audio.samplerate, audio.frames
            first, last = round((start or 0) * rate), length if end is None else round(end * rate)
            if not 0 <= first < last <= length + rate // 100:
                raise UserError(
                    f"{path} lasts {length / rate:g} s, so {first / rate:g} to {last / rate:g} s is no clip."
                )
            limits.refuse_past(path, (last - first) / rate, limits.MAX_CLIP_SECONDS, "seconds in a clip")
            limits.refuse_past(path, (last - first) * audio.channels, limits.MAX_ROWS, "samples in a clip")
            audio.seek(min(first, length))
            wave = audio.read(last - first, always_2d=True).mean(axis=1)
    except soundfile.SoundFileError:
        raise UserError(f"{path} is not audio that can be read. Save it as WAV or FLAC.") from None
    shared = math.gcd(_RATE, rate)
    resampled: Floats = resample_poly(np.nan_to_num(wave), _RATE // shared, rate // shared)
    return resampled


@cache
def _mel_bank() -> Floats:
    """Triangles that are evenly spaced in mels, [bins, bands]."""
    edges = np.geomspace(700 + 50, 700 + 7600, _BANDS + 2) - 700  # mels are linear in log(700 + hertz)
    hertz = np.fft.rfftfreq(_BINS, 1 / _RATE)
    return np.stack([np.interp(hertz, edges[band : band + 3], (0, 1, 0)) for band in range(_BANDS)], axis=1)


def _describe(wave: Floats) -> dict[str, Any]:
    """Each measure's mean and spread over the clip's frames. None depends on how loud the clip is."""
    from scipy.fft import dct

    features = {"duration": len(wave) / _RATE}
    wave = np.pad(wave - wave.mean(), (0, max(0, _FRAME - len(wave))))
    emphasised = np.append(wave[0], wave[1:] - 0.97 * wave[:-1])
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, _FRAME)[::_HOP] * np.hamming(_FRAME)
    energy = (frames**2).sum(axis=1)
    silent = not energy.any()
    frames = np.ones((1, _FRAME)) if silent else frames[energy >= _QUIET * energy.max()]
    power = np.abs(np.fft.rfft(frames, _BINS)) ** 2
    power = power / power.sum(axis=1, keepdims=True) + 1e-10
    hertz = np.fft.rfftfreq(_BINS, 1 / _RATE)
    cepstra = dct(np.log(power @ _mel_bank()), norm="ortho")[:, 1 : _CEPSTRA + 1]
    tracks = {f"mfcc{index + 1}": track for index, track in enumerate(cepstra.T)}
    tracks["centroid_hz"] = power @ hertz
    tracks["bandwidth_hz"] = np.sqrt(np.maximum(power @ hertz**2 - tracks["centroid_hz"] ** 2, 0))
    tracks["flatness"] = np.exp(np.log(power).mean(axis=1)) / power.mean(axis=1)
    formants = _formants(np.fft.irfft(power)[:, : _POLES + 1])
    tracks |= {f"f{index + 1}_hz": track for index, track in enumerate(formants.T)}
    tracks["f3_f2_hz"] = formants[:, 2] - formants[:, 1]  # narrow in an American English r
    for name, track in tracks.items():
        known = track[np.isfinite(track)]
        known = known if len(known) and not silent else np.array([np.nan])
        features |= {f"{name}_mean": known.mean(), f"{name}_sd": known.std()}
        if name.startswith("f3"):
            features[f"{name}_low"] = float(np.percentile(known, 10))
    return features


def _formants(correlations: Floats) -> Floats:
    """The three lowest sharp resonances of each frame's linear predictor, [frames, 3]."""
    lags = np.abs(np.subtract.outer(np.arange(_POLES), np.arange(_POLES)))
    predictor = np.linalg.solve(correlations[:, lags], correlations[:, 1:, None])[..., 0]
    companion = np.tile(np.eye(_POLES, k=-1), (len(predictor), 1, 1))
    companion[:, 0] = predictor
    poles = np.linalg.eigvals(companion)
    hertz = np.angle(poles) * _RATE / (2 * np.pi)
    sharp = np.abs(poles) > np.exp(-np.pi * _WIDEST_FORMANT / _RATE)
    return np.sort(np.where(sharp & (hertz > 150) & (poles.imag > 0), hertz, np.nan), axis=1)[:, :3]
