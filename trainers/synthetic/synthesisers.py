"""Random audio from external synthesisers: speech from espeak-ng, and music from FluidSynth.

The speech adds languages, pitches and speeds that the corpora lack. The music is instrumental, and
the speech gate learns to ignore it.
"""

import shutil
import subprocess
from pathlib import Path

import mido
import numpy as np

from ...engine.audio.features import SAMPLE_RATE
from ...engine.errors import InputError

_LANGUAGES = [
    *["en-us", "en-gb"] * 5,
    *["de", "es", "fr-fr", "it", "pt-br", "nl", "sv", "fi", "pl", "cs", "tr", "hu", "ro", "id"],
    *["sw", "vi", "ru", "hi", "ar", "ko", "cmn", "el"],
]
_OTHER_SCRIPTS = {"ru", "hi", "ar", "ko", "cmn", "el"}  # these read numbers only
_VARIANTS = [*[""] * 4, "+m1", "+m2", "+m3", "+m4", "+m7", "+f1", "+f2", "+f3", "+f4", "+f5"]
_VARIANTS += ["+klatt", "+klatt2", "+klatt3"]
_ONSETS = [*"mbpmbpfvwtdnlrskgh", "sh", "br", "pl", "st", ""]
_VOWELS = [*"aaaeiou", "oo", "ee", "ai"]
_CODAS = [*"mpbfnsltr", *[""] * 9]
_ENGLISH = """a about after again all always am and any are ask at away baby back be because before
    big blue book both boy bring but buy by call came can come could day did do down even every
    family far father feel few find five food for four from give go good happy has have he hello
    help her here home how I if important in is it just keep know last leave life like little look
    love make man many map maybe me moment moon more morning mother move much my name never new no
    not now number of off on one open or our out over paper part people picture place please
    problem put really remember room said same say see she should show simple small so some soon
    speak stop take talk team thank that the them there they think this three time to today too two
    up use very voice want was water way we week what when where who why will with woman word work
    would year yes you""".split()  # noqa: SIM905

_MUSIC_SECONDS = 12
_VOCAL_PROGRAMS = {52, 53, 54, 85, 91, 94, 121, 126}  # General MIDI programs that sample voices
_PROGRAMS = [program for program in range(128) if program not in _VOCAL_PROGRAMS]
_SCALES = [[0, 2, 4, 5, 7, 9, 11], [0, 2, 3, 5, 7, 8, 10], [0, 3, 5, 6, 7, 10], list(range(12))]
_DRUM_CHANNEL = 9  # General MIDI's percussion channel
_TICKS_PER_SECOND = 960  # at a MIDI file's default tempo and resolution
_Event = tuple[float, mido.Message]


def write_speech(path: Path, rng: np.random.Generator) -> None:
    """Write a WAV file of some ten seconds of babble in a random voice."""
    if not shutil.which("espeak-ng"):
        raise InputError("synthetic speech needs espeak-ng on the PATH")
    language = str(rng.choice(_LANGUAGES))
    punctuation = rng.choice(["", ",", ".", "?", "!"], 22, p=[0.82, 0.08, 0.06, 0.02, 0.02])
    text = " ".join(_word(language, rng) + mark for mark in punctuation)
    voice = ["-v", language + rng.choice(_VARIANTS)]
    prosody = ["-s", str(rng.integers(115, 195)), "-p", str(rng.integers(25, 95))]
    subprocess.run(["espeak-ng", *voice, *prosody, "-w", path, text], check=True)


def _word(language: str, rng: np.random.Generator) -> str:
    if language.startswith("en"):
        return str(rng.choice(_ENGLISH))
    if language in _OTHER_SCRIPTS or rng.random() < 0.15:
        return str(rng.integers(120))
    syllables = [rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(rng.integers(1, 4))]
    return "".join(syllables) + rng.choice(_CODAS)


def write_music(path: Path, rng: np.random.Generator, soundfont: Path) -> None:
    """Write a WAV file of one to five parts, on a General MIDI sound font's instruments."""
    if not shutil.which("fluidsynth"):
        raise InputError("--soundfont needs fluidsynth on the PATH")
    beat = rng.uniform(0.25, 0.9)
    scale = np.array(_SCALES[rng.integers(len(_SCALES))]) + rng.integers(12)
    notes = np.sort(np.add.outer(np.arange(24, 96, 12), scale).ravel()).tolist()
    events: list[_Event] = []
    for channel in range(rng.choice([1, 1, 1, 2, 2, 3, 4])):
        events += _part(channel, notes, beat, rng)
    if rng.random() < 0.35:
        events += _drums(beat, rng)
    track, now = mido.MidiTrack(), 0
    for seconds, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=round(seconds * _TICKS_PER_SECOND) - now))
        now = round(seconds * _TICKS_PER_SECOND)
    score = path.with_suffix(".mid")
    mido.MidiFile(tracks=[track]).save(score)
    options = ["-niq", "-o", "synth.dynamic-sample-loading=1", "-g", "0.6", "-r", str(SAMPLE_RATE)]
    command = ["fluidsynth", *options, "-F", path, soundfont.resolve(), score]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode or b"not a SoundFont" in result.stderr:
        raise InputError(f"{soundfont}: FluidSynth cannot play this sound font")


def _part(channel: int, notes: list[int], beat: float, rng: np.random.Generator) -> list[_Event]:
    def message(kind: str, **fields: int) -> mido.Message:
        numbers = {name: int(value) for name, value in fields.items()}
        return mido.Message.from_dict({"type": kind, "channel": channel, **numbers})

    events = [
        (0.0, message("program_change", program=rng.choice(_PROGRAMS))),
        (0.0, message("control_change", control=1, value=rng.choice([0, 0, 40, 110]))),  # vibrato
        (0.0, message("control_change", control=91, value=rng.choice([0, 40, 120]))),  # reverb
    ]
    chord = [0, 2, 4][: rng.choice([1, 1, 1, 2, 3])]
    pace, legato, slides = rng.choice([0.25, 0.5, 0.5, 1, 2]), rng.uniform(0.4, 1), rng.random()
    now, position = 0.0, int(rng.integers(len(notes) // 8, 3 * len(notes) // 4))
    while now < _MUSIC_SECONDS:
        length = beat * pace * rng.choice([0.5, 1, 1, 1, 2, 3])
        position = int(np.clip(position + rng.integers(-3, 4), 0, len(notes) - 5))
        for step in chord if rng.random() < 0.88 else []:
            note = notes[position + step]
            events.append((now, message("note_on", note=note, velocity=rng.integers(50, 127))))
            events.append((now + length * legato, message("note_off", note=note)))
        if slides < 0.3:
            bends = np.linspace(rng.integers(-8000, 8000), rng.integers(-3000, 3000), 12)
            times = now + np.linspace(0, min(length, rng.uniform(0.08, 0.5)), 12, endpoint=False)
            events += [
                (t, message("pitchwheel", pitch=b)) for t, b in zip(times, bends, strict=True)
            ]
        now += length
    return events


def _drums(beat: float, rng: np.random.Generator) -> list[_Event]:
    events = []
    for drum in [36, 38, 42, *rng.integers(35, 78, 3).tolist()]:
        bar = rng.random(16) < rng.uniform(0.05, 0.5)
        for step in np.flatnonzero(np.resize(bar, int(4 * _MUSIC_SECONDS / beat))):
            velocity = int(rng.integers(50, 127))
            hit = mido.Message("note_on", channel=_DRUM_CHANNEL, note=drum, velocity=velocity)
            events.append((float(step * beat / 4), hit))
    return events
