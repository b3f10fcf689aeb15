"""Synthetic speech from espeak-ng, for languages, pitches and speeds that the corpora lack."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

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
