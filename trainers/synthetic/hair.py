"""Hair as overlapping locks, behind the body and in front of the face; hats, clips and ears."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...engine.arrays import Floats
from ...engine.rig.portrait import Role
from .design import CharacterDesign
from .pen import WHITE, Colour, Pen, bezier, ellipse, mirror, mix, normals, shade, symmetric

_CROWN = -1.52
_GROUPS = ("crown", "cowlick", "left lock", "right lock", "fringe")  # layers, from back to front


@dataclass(frozen=True)
class HairLock:
    spine: Floats  # from root to tip
    width: float
    widest_at: float = 0.6  # the fraction of the length at which the lock is widest
    group: str = "fringe"  # the layer that it belongs to

    def edge(self, across: float) -> Floats:
        """A line along the lock; -1 and 1 are its two sides."""
        along = np.linspace(0, 1, len(self.spine))
        rising = np.sin(np.minimum(along / self.widest_at, 1) * np.pi / 2) ** 0.8
        falling = 1 - np.maximum((along - self.widest_at) / (1 - self.widest_at), 0) ** 1.7
        return self.spine + normals(self.spine) * (rising * falling)[:, None] * (
            across * self.width / 2
        )

    @property
    def shape(self) -> Floats:
        return np.vstack([self.edge(1), self.edge(-1)[::-1]])


def _lock(
    width: float, *controls: tuple[float, float], widest_at: float = 0.6, group: str = "fringe"
) -> HairLock:
    return HairLock(bezier(*controls, count=40), width, widest_at, group)


def front_locks(design: CharacterDesign) -> list[HairLock]:
    """The locks beside the face, then the fringe, in the order of drawing."""
    hair, rng = design.hair, np.random.default_rng(design.seed)
    if hair.fringe < -1.3:
        return []
    root, volume, locks = (hair.parting, _CROWN), hair.volume, []
    for side, group in ((-1, "left lock"), (1, "right lock")):
        for out, short, width in ((1.36, 0.45, 0.3), (1.2, 0, 0.34)):
            end = hair.sides - short * (0.6 + rng.random()) * min(max(hair.sides, 0.3), 1)
            tip = side * (out - 0.28 + hair.flick * (out - 1) * 1.2 + rng.normal(0, 0.02))
            bulge = (side * out * volume * 1.03, _CROWN - 0.08)
            waist = (side * (out * volume - 0.02 - hair.flick * 0.3), end * 0.45 - 0.45)
            locks.append(_lock(width, root, bulge, waist, (tip, end), widest_at=0.55, group=group))
        if "strays" in hair.extras:
            path = (
                (side * 1.62 * volume, _CROWN),
                (side * 1.2 * volume, 0),
                (side * 1.5, hair.sides / 2),
            )
            locks.insert(0, _lock(0.055, root, *path, group=group))
    positions = np.linspace(-0.88, 0.88, hair.locks) + rng.normal(0, 0.025, hair.locks)
    for x in sorted(positions, key=lambda x: -abs(x - hair.parting)):
        end = hair.fringe + 0.42 * abs(x) ** 4 + rng.normal(0, hair.ragged / 2)
        end += hair.ragged * 1.6 * np.exp(-((x / 0.2) ** 2))
        tip = x * 0.95 + hair.sweep * (1 - abs(x)) + rng.normal(0, hair.ragged / 3)
        shoulder = (hair.parting * 0.3 + x * 0.95, _CROWN + 0.03)
        waist = (x * 1.2 - hair.sweep * 0.6, end * 0.45 - 0.55)
        width = 2.5 / hair.locks * rng.uniform(0.9, 1.15)
        wisp = (tip + rng.choice([-1, 1]) * width * 0.42, end - rng.uniform(0, 0.1))
        locks.append(_lock(width * 0.4, root, shoulder, waist, wisp, widest_at=0.62))
        locks.append(_lock(width, root, shoulder, waist, (tip, end), widest_at=0.6))
    return locks


def draw_back(pen: Pen, design: CharacterDesign) -> None:
    hair, rng = design.hair, np.random.default_rng([design.seed, 1])
    volume, end = hair.volume, hair.length
    for side in (-1, 1):
        if "tails" in hair.extras:
            tail = [
                _lock(
                    0.5,
                    (side * 0.95, -1.15),
                    (side * (1.9 + out), -1.6),
                    (side * (1.15 + out), 0.9),
                    (side * (1.6 + out * 1.3), 2.3 - out * 1.6),
                    widest_at=0.45,
                )
                for out in (0.4, -0.1, 0.15)
            ]
            _draw_locks(pen, design, tail, [], 0.35)
        if "buns" in hair.extras:
            pen.outlined(ellipse((side * 1.05, -1.4), 0.45, 0.43), hair.colour, _ink(design))
    if "curls" in hair.extras:
        for centre in ellipse((0, -0.6), 1.2 * volume, 1.1 * volume)[::2]:
            curl = ellipse(centre, *rng.uniform(0.2, 0.4, 2))
            pen.outlined(curl, shade(hair.colour, rng.random()), _ink(design))
    if end < 0 or hair.fringe < -1.3:
        return
    nape = bezier((0, _CROWN), (1.4 * volume, _CROWN), (1.3 * volume, 0), (0.6, end - 0.4))
    reach = volume * np.interp(end, (0.8, 1.4), (0.86, 0.96))
    for depth, positions in ((2.0, (0.2, 0.42, 0.64, 0.8)), (0.9, (0.92, 1.22, 1.08))):
        locks = []
        for x in np.outer(positions, (-reach, reach)).ravel():
            flare = 1 + 0.09 * end + hair.flick * 0.3
            tip = (x * flare * rng.uniform(0.88, 1), end - rng.uniform(0, 0.2) - abs(x) ** 3 / 5)
            waist = (x * (1.1 + 0.08 * end - hair.flick * 0.35), end * 0.6 - 0.1)
            locks.append(_lock(0.46, (x * 0.3, -1.45), (x * 1.22, -1.35), waist, tip))
        _draw_locks(pen, design, locks, [symmetric(nape)] if depth > 1 else [], depth)


def draw_front(pen: Pen, design: CharacterDesign, locks: list[HairLock]) -> None:
    for side in (-1, 1):
        if "ears" in design.hair.extras:
            _animal_ear(pen, design, side)
    if locks:
        _draw_locks(pen, design, _tufts(design) + locks, [_cap(design)], 0)
    _draw_headwear(pen, design)


def draw_front_layers(
    pen: Pen, design: CharacterDesign, locks: list[HairLock]
) -> Iterator[tuple[str, Role]]:
    """As `draw_front`, but yields each layer's name and role once that layer is drawn."""
    for side, name in ((-1, "left ear"), (1, "right ear")):
        if "ears" in design.hair.extras:
            _animal_ear(pen, design, side)
            yield name, "lock"
    locks = sorted(_tufts(design) + locks, key=lambda lock: _GROUPS.index(lock.group))
    for group in _GROUPS if locks else ():
        if group == "crown" or any(lock.group == group for lock in locks):
            _draw_locks(pen, design, locks, [_cap(design)], 0, group)
            if group == "fringe":  # A clip holds the fringe, and moves with it.
                _draw_headwear(pen, design)
            yield group, "front_hair" if group in ("crown", "fringe") else "lock"


def _cap(design: CharacterDesign) -> Floats:
    volume = design.hair.volume
    top = _CROWN - 0.2 * volume
    dome = bezier((0, top), (0.75 * volume, top), (1.27 * volume, -1.25), (1.2 * volume, -0.35))
    return symmetric(dome, bezier((1.0, -0.3), (0.8, -1.05), (0, -1.05)))


def _draw_headwear(pen: Pen, design: CharacterDesign) -> None:
    hair = design.hair
    if "clip" in hair.extras:
        for drop in (0, 0.13):
            bar = bezier((0.66, -0.66 + drop), (1.02, -0.8 + drop * 1.2))
            pen.line(bar, _ink(design), 0.06 / pen.weight + 1.6)
            pen.line(bar, mix(design.accent, WHITE, drop * 5), 0.06 / pen.weight)
    if "hat" in hair.extras:
        tall = 2.2 + design.seed % 5 * 0.4
        crown = symmetric(bezier((0, -tall), (1.1, -tall + design.seed % 2), (1.2, -1)))
        pen.outlined(
            ellipse((0, -1.1), 1.3 + design.seed % 3 * 0.45, 0.33), design.trim, design.ink
        )
        pen.outlined(crown, shade(design.trim, 0.5), design.ink)


def _tufts(design: CharacterDesign) -> list[HairLock]:
    hair, rng, tufts = design.hair, np.random.default_rng([design.seed, 2]), []
    if "cowlick" in hair.extras:
        x = hair.parting
        tufts.append(
            _lock(
                0.1,
                (x, -1.6),
                (x - 0.1, -2.15),
                (x + 0.4, -2.2),
                (x + 0.55, -1.88),
                group="cowlick",
            )
        )
    if "spikes" in hair.extras:
        for side in (-1, 1):
            for angle in np.linspace(1.75, 0.35, 5) + rng.normal(0, 0.04, 5):
                path = [
                    (side * reach * np.sin(angle + on), -0.5 - reach * np.cos(angle + on) * 0.95)
                    for reach, on in ((0.95, -0.45), (1.12, -0.02), (rng.uniform(1.4, 1.48), 0.24))
                ]
                tufts.append(_lock(0.34, *path, widest_at=0.45, group="crown"))
    return tufts


def _ink(design: CharacterDesign) -> Colour:
    return design.ink if design.paper else mix(shade(design.hair.colour, 3.5), design.ink, 0.6)


def _draw_locks(
    pen: Pen,
    design: CharacterDesign,
    locks: list[HairLock],
    masses: list[Floats],
    depth: float,
    group: str | None = None,
) -> None:
    """Draw a common outline, then each lock's shading and lines. `depth` darkens them.

    With a `group`, only that layer is drawn, with the shadows that later locks cast on it.
    `masses` belong to the first group.
    """
    hair, ink, strength = design.hair, _ink(design), min(design.shading, 1)
    base, tips = (shade(colour, depth * design.shading) for colour in (hair.colour, hair.tips))
    stops = {-1.7: mix(base, WHITE, 0.12 * strength), -0.7: base, max(hair.length, 0.8): tips}
    dark = shade(base, 1.3)
    behind = []
    if group not in (None, _GROUPS[0]):
        first = [lock.group for lock in locks].index(group)
        behind, masses, locks = masses + [lock.shape for lock in locks[:first]], [], locks[first:]
    with pen.clip_out(behind):
        for shape in masses + [lock.shape for lock in locks if group in (None, lock.group)]:
            pen.line(shape, ink, 2)
    with pen.layer():
        for shape in masses:
            pen.gradient(shape, stops)
        for lock in locks:
            if strength:
                with pen.layer(atop=True):
                    under = HairLock(
                        lock.spine + np.array([0, 0.015]), lock.width * 1.3, lock.widest_at + 0.08
                    )
                    cast = np.vstack(
                        [lock.spine[10:11], under.edge(1)[22:], under.edge(-1)[:21:-1]]
                    )
                    pen.shadow(cast, dark, 0.65 * strength)
            if group not in (None, lock.group):
                continue
            pen.gradient(lock.shape, stops)
            streak = lock.edge(0.45)[18:]
            pen.stroke(streak, dark, lock.width * 6, 0.45 * strength)
            pen.stroke(lock.edge(-0.3)[12:33], ink, 0.35, 0.4)
            for across, start in ((1, 9), (-1, 17)):
                pen.stroke(lock.edge(across)[start:], ink, 0.62, 0.85)
        if hair.shine and not depth and not design.paper:
            with pen.layer(atop=True, alpha=min(hair.shine, 1) * 0.8):
                _shine(pen, design)


def _shine(pen: Pen, design: CharacterDesign) -> None:
    """The highlight round the crown: a soft band, and sharp flecks that follow the strands."""
    rng, light = np.random.default_rng([design.seed, 3]), mix(design.hair.colour, WHITE, 0.7)
    ring = bezier((-1.1, -1.12), (-0.6, -0.82), (0.6, -0.82), (1.1, -1.12), count=34)
    pen.fill(np.vstack([ring - [0, 0.09], (ring + np.array([0, 0.07]))[::-1]]), light, 0.35, 0.05)
    for x in np.linspace(-0.95, 0.95, 8) + rng.normal(0, 0.04, 8):
        parting = design.hair.parting
        strand = bezier((parting + x * 0.08, _CROWN - 0.06), (x * 0.7, _CROWN - 0.1), (x, -1.12))
        pen.stroke(strand, _ink(design), 0.55, 0.7)
    for centre in ring[rng.random(len(ring)) < 0.8]:
        along = np.array([centre[0] * 0.5, 1]) * rng.uniform(0.04, 0.13)
        width = rng.uniform(0.03, 0.07)
        pen.shadow(HairLock(bezier(centre - along, centre + along), width, 0.45).shape, light)


def _animal_ear(pen: Pen, design: CharacterDesign, side: int) -> None:
    outline = np.vstack(
        [
            bezier((0.3, -1.55), (0.6, -2.0), (1.08, -2.2)),
            bezier((1.08, -2.2), (1.3, -1.7), (1.1, -1.0)),
        ]
    )
    outline = outline if side > 0 else mirror(outline)
    pen.outlined(outline, design.hair.colour, _ink(design), 1.2)
    centre = np.array([side * 0.92, -1.5])
    pen.outlined(centre + (outline - centre) * [0.6, 0.72], (250, 190, 196), _ink(design), 0.5)
    for rise in (0.15, 0.3, 0.45):
        tuft = _lock(
            0.13,
            (side * 0.7, -1.4),
            (side * 0.8, -1.5 - rise / 2),
            (side * (1.2 - rise / 2), -1.4 - rise),
        )
        pen.outlined(tuft.shape, (255, 248, 244), _ink(design), 0.4)
