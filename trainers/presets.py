"""A training run's settings, and their TOML files."""

import json
import math
import tomllib
from collections.abc import Container, Sequence
from dataclasses import MISSING, dataclass, field, fields
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from .. import configs
from ..engine.errors import InputError
from ..engine.weights import Weights
from ..engine.weights.folder import MANIFEST, SHIPPED
from ..networks.fomm import Sizes

# MERGED:
# Presets as tables: TOML files, their bases, their small variants, their stages and changes.


Table = dict[str, Any]

_SMALL = "small"


def shipped_presets() -> dict[str, Traversable]:
    """Each shipped TOML file by preset name. A subfolder is no part of the name."""
    root = files(configs)
    paths = [*root.iterdir(), *(root / "ablations").iterdir()]
    return {path.name.removesuffix(".toml"): path for path in paths if path.name.endswith(".toml")}


def stage_tables(name: str) -> dict[str, Table]:
    """A file with a list of `stages` has a table for each. Any other is one stage's, unnamed."""
    table = _table(name, ())
    return _stages(name, table) if "stages" in table else {"": table}


def _stages(name: str, table: Table) -> dict[str, Table]:
    stages = table.pop("stages")
    if not stages or not isinstance(stages, list) or not all(type(s) is str for s in stages):
        raise InputError(f"{name}: stages cannot be {stages!r}")
    own = {stage: table.pop(stage, {"base": stage}) for stage in stages}
    if not all(isinstance(each, dict) for each in own.values()):
        raise InputError(f"{name}: each of the stages needs a table")
    return changed({stage: _based(each, (name,)) for stage, each in own.items()}, table)


def changed(tables: dict[str, Table], changes: Table) -> dict[str, Table]:
    """A key that names no stage goes to each stage that sets it, or to all if none does."""
    for key, value in changes.items():
        if key in tables and isinstance(value, dict):
            stages, change = [key], value
        else:
            stages, change = [s for s in tables if key in tables[s]] or list(tables), {key: value}
        tables = tables | {stage: merged(tables[stage], change) for stage in stages}
    return tables


def _table(name: str, derived: tuple[str, ...]) -> Table:
    table = _read(name, derived)
    table.pop(_SMALL, None)
    return table


def _read(name: str, derived: tuple[str, ...]) -> Table:
    """A preset's `small` table, which it may inherit, holds the changes that make NAME-small."""
    shipped = shipped_presets()
    if name in derived:
        raise InputError(f"{name}: the preset is its own base")
    if name not in shipped and (large := name.removesuffix(f"-{_SMALL}")) in shipped:
        table = _read(large, derived)
        if _SMALL not in table:
            raise InputError(f"{name}: {large} is small already")
        return merged(table, table[_SMALL])
    try:
        saved = (shipped.get(name) or Path(name)).read_bytes()
        table = tomllib.loads(saved.decode(json.detect_encoding(saved)))
    except OSError as error:
        choices = ", ".join(sorted(shipped))
        raise InputError(f"{name}: not a TOML file, nor one of the presets {choices}") from error
    except ValueError as error:
        raise InputError(f"{name}: not valid TOML: {error}") from error
    if "base" not in table:
        return table
    return merged(_read(str(table.pop("base")), (*derived, name)), table)


def _based(table: Table, derived: tuple[str, ...]) -> Table:
    if "base" not in table:
        return table
    return merged(_table(str(table.pop("base")), derived), table)


def merged(base: Table, changes: Table) -> Table:
    both = base | changes
    for key in base.keys() & changes.keys():
        if isinstance(base[key], dict) and isinstance(changes[key], dict):
            both[key] = merged(base[key], changes[key])
    return both


def parsed(change: str, texts: Container[str]) -> Table:
    """`key=value`. The keys of `texts` need no quotes, which a shell would take away."""
    key, equals, value = change.partition("=")
    if equals and key.split(".")[-1].strip() in texts:
        value = json.dumps(value.strip().strip("\"'"), ensure_ascii=False)
    try:
        return tomllib.loads(f"{key}={value}")
    except ValueError as error:
        raise InputError(f"--set {change}: write key=value, such as width=128") from error


# MERGED:
# A training run's settings.


_CHOICES = {"schedule": ("linear", "tenths"), "sees": ("ii", "base", "ll")}


@dataclass(frozen=True, kw_only=True)
class Preset:
    """One stage's settings. A file may name another preset as its `base`, and give what differs."""

    stage: str
    name: str = ""  # of the preset, as it was asked for
    steps: int
    batch: int  # of each process
    frames: int = 1  # of each example
    width: int = 0  # of the network's hidden layers
    learning_rate: float
    final_rate: float
    schedule: str = "linear"  # or FOMM's "tenths": equal drops after 6 and 9 tenths of the steps
    weight_decay: float = 0.0
    beta1: float = 0.9  # Adam's
    beta2: float = 0.98
    clip: float = 1.0  # the longest that each network's gradient may be; 0 for any length
    muon: bool = False  # orthogonalised updates for weight matrices, in place of Adam's
    bfloat16: bool = False  # where the processor has it
    seed: int = 0
    checkpoint_every: int = 200
    latent: int = 0  # the size of the pose model's sample
    filters: int = 0  # of the keypoint predictor's first convolution; 0 for none
    dropout: float = 0.15  # of the keypoint predictor
    backbone: str = ""  # a pretrained network: a name on Hugging Face, or a path
    start: str = ""  # the weights to fine-tune: "shipped", or a folder that `export` wrote
    sizes: dict[str, int] = field(default_factory=dict)  # of the papers' networks; see `Sizes`
    taps: int = 5  # blocks of the VGG that the perceptual loss compares
    scales: int = 4  # at which it does, each half the one before
    sees: str = "ii"  # the motion module's source and target: i for a picture, l for landmarks
    fold: int = 0  # of characters, to hold out; 0 for none
    losses: dict[str, float] = field(default_factory=dict)  # each term's weight

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if name == "losses":
                valid = isinstance(value, dict) and all(map(_is_amount, value.values()))
            elif name == "sizes":
                valid = isinstance(value, dict) and all(_is_count(n, 1) for n in value.values())
            elif setting.type is float:
                valid = _is_amount(value) and (value < 1 or not name.startswith(("beta", "drop")))
            elif setting.type is int:
                valid = _is_count(value, 0 if setting.default == 0 else 1)
            else:
                valid = type(value) is setting.type
            if not valid or value not in _CHOICES.get(name, [value]):
                choices = f"; use {' or '.join(_CHOICES[name])}" if name in _CHOICES else ""
                raise ValueError(f"{name} cannot be {value!r}{choices}")
        _refuse_unknown(self.sizes, Sizes, "sizes.")
        Sizes(**self.sizes)


def load_presets(name: str, changes: Sequence[str] = (), **overrides: int | None) -> list[Preset]:
    """The stages of a shipped preset or of a TOML file, in order. A change is `key=value`."""
    tables = stage_tables(name)
    texts = {setting.name for setting in fields(Preset) if setting.type is str}
    given = {key: value for key, value in overrides.items() if value is not None}
    for change in [*(parsed(change, texts) for change in changes), given]:
        tables = changed(tables, change)
    return [_preset(name, table) for table in tables.values()]


def load_preset(name: str, changes: Sequence[str] = (), **overrides: int | None) -> Preset:
    first, *others = load_presets(name, changes, **overrides)
    if others:
        raise InputError(f"{name}: has several stages")
    return first


def starting_folder(start: str) -> Path:
    return SHIPPED if start == "shipped" else Path(start)


def _started(table: Table) -> Table:
    """What a stage that fine-tunes does not set is as its starting weights were trained."""
    if not (start := table.get("start")) or not isinstance(start, str):
        return table
    folder = Weights.load(starting_folder(start)).folder
    trained = json.loads((folder / MANIFEST).read_bytes()).get(str(table.get("stage")), {})
    known = {setting.name for setting in fields(Preset)} - {"name"}
    return {key: value for key, value in trained.items() if key in known} | table


def _preset(name: str, table: Table) -> Preset:
    table = {"name": Path(name).stem, **_started(table)}
    try:
        _refuse_unknown(table, Preset)
        for setting in fields(Preset):
            if setting.name not in table and setting.default is setting.default_factory is MISSING:
                raise ValueError(f"{setting.name!r} is missing")
        return Preset(**table)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error


def _refuse_unknown(table: Table, kind: type, prefix: str = "") -> None:
    known = [setting.name for setting in fields(kind)]
    if unknown := sorted(table.keys() - set(known)):
        raise ValueError(f"unknown key {prefix + unknown[0]!r}; the keys are {', '.join(known)}")


def _is_amount(value: object) -> bool:
    return type(value) in (int, float) and isinstance(value, int | float) and 0 <= value < math.inf


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least
