"""What a character looks like. Lengths are in half-widths of the face, from between the eyes."""

from dataclasses import dataclass
from typing import Literal

from .pen import Colour


@dataclass(frozen=True)
class Eyes:
    kind: Literal["lashed", "ringed", "dot"] = "lashed"
    colour: Colour = (70, 150, 200)
    glow: Colour = (170, 240, 235)  # at the foot of the iris
    white: Colour = (253, 250, 252)
    apart: float = 0.5  # each eye's distance from the middle
    width: float = 0.255  # half of it
    top: float = 0.2
    bottom: float = 0.2
    roundness: float = 0.46  # of the lids: 0.4 is boxy, 1 an almond
    slant: float = 0.01  # how far the outer corner is raised
    peak: float = 0.0  # moves the upper lid's crest outwards
    iris: tuple[float, float] = (0.18, 0.235)  # half-axes
    pupil: float = 0.38  # as a share of the iris
    lash: float = 0.06
    wing: float = 0.07
    spikes: int = 2
    lower_line: float = 0.5  # the share of the lower lid that is inked
    crease: bool = True
    sparkle: float = 1.0
    brow_height: float = 0.27  # above the upper lid
    brow_weight: float = 0.028
    brow_arch: float = 0.07
    glasses: Colour | None = None


@dataclass(frozen=True)
class Hair:
    colour: Colour = (120, 130, 200)
    tips: Colour = (170, 200, 240)
    length: float = 2.6  # where the back ends; under 0 there is none
    sides: float = 1.5  # where the locks beside the face end
    fringe: float = -0.25  # where the fringe ends; under -1.3 the head is bald
    locks: int = 7
    parting: float = 0.1
    sweep: float = 0.0
    ragged: float = 0.1
    volume: float = 1.0
    flick: float = 0.0  # turns the ends outwards
    shine: float = 1.0
    # Any of cowlick, strays, spikes, curls, tails, buns, ears, clip, hat and beard.
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class Design:
    eyes: Eyes
    hair: Hair
    skin: Colour = (255, 232, 218)
    ink: Colour = (70, 42, 58)
    chin: float = 1.0
    jaw: tuple[float, float] = (0.66, 0.68)  # its corner, across and as a share of the chin's depth
    chin_width: float = 0.08
    nose: Literal["none", "dot", "hook", "nostrils", "button"] = "dot"
    mouth_height: float = 0.63  # as a share of the chin's depth
    lips: Colour | None = None
    blush: float = 0.35
    marks: int = 0  # freckles, wrinkles and scars
    outfit: Literal["sailor", "hoodie", "jacket", "shirt"] = "sailor"
    cloth: Colour = (250, 248, 252)
    trim: Colour = (58, 66, 116)
    accent: Colour = (232, 84, 104)
    build: float = 1.0  # the body's size against the head's
    neck: float = 0.24  # half its width
    line: float = 0.014
    softness: float = 0.0
    shading: float = 1.0
    paper: Colour | None = None  # makes it line art
    turn: float = 0.0  # 1 is a three-quarter view, to the right
    seed: int = 0  # for the hair's and the marks' small accidents


@dataclass(frozen=True)
class Expression:
    eyes_open: tuple[float, float] = (1.0, 1.0)
    shut_curve: float = 0.07  # a shut eye's sag; negative for a happy arch
    gaze: tuple[float, float] = (0.0, 0.0)
    frown: float = 0.0
    mouth_width: float = 0.14  # half of it
    mouth_open: float = 0.0
    mouth_round: float = 0.0  # the share of the opening that lies above the corners
    smile: float = 0.04
    smirk: float = 0.0
    firmness: float = 0.4  # of the middle of a shut mouth's line; under -2.2 it breaks
    wave: float = 0.0  # a cat's mouth
    teeth: float = 0.25  # the share of the opening that they fill
    cavity: Colour = (150, 60, 72)
