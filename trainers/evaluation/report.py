"""Metrics as a text table, and as an HTML report with the clips and plots of their lip gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from ...engine.errors import InputError
from ...engine.frame import Frame
from ...engine.outputs.video import write_video
from ..data.av_sync import correlation
from ..data.sources import video_files
from ..data.storage import atomic_path
from .videos import ReferenceClip, TrackedVideo

_PREFIX = "lipflap-report"  # the prefix of a report's files
_STYLE = """
body { font: 15px system-ui; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
td { padding: .15rem 1.5rem .15rem 0; } .missed { color: #c22; }
.plot { overflow-x: auto; } polyline { fill: none; stroke-width: 1.3; }
pre { font-size: 13px; } img { width: 100%; } .columns { display: flex; }
.columns span { flex: 1; min-width: 0; text-align: center; overflow-wrap: anywhere; }
.real { stroke: #888; color: #888; } .generated { stroke: #d6336c; color: #d6336c; }
"""
_PLOT_STEP, _PLOT_HEIGHT = 3, 110  # pixels per frame, and pixels
_PLOT_MAX_GAP = 0.3  # eye distances


@dataclass(frozen=True)
class MetricRow:
    """One metric's value, with its target range if it has one."""

    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf
    note: str = ""

    @property
    def verdict(self) -> str:
        if (self.low, self.high) == (-math.inf, math.inf):
            return ""
        return "met" if self.low <= self.value <= self.high else "missed"

    @property
    def cells(self) -> tuple[str, ...]:
        bounds = [
            f"{sign} {x:g}"
            for sign, x in ((">=", self.low), ("<=", self.high))
            if abs(x) < math.inf
        ]
        return self.name, f"{self.value:.3f}", ", ".join(bounds), self.verdict, self.note


def format_metrics(rows: list[MetricRow]) -> str:
    return format_table([("Metric", "Value", "Target", "", ""), *(row.cells for row in rows)])


def format_table(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)


def videos_to_score(root: Path) -> list[Path]:
    """The videos to score, without those of an earlier report in the same folder."""
    if clips := [path for path in video_files(root) if not path.name.startswith(_PREFIX)]:
        return clips
    raise InputError(f"{root}: holds only a report's videos")


class Report:
    """A folder with a page and, for each clip, a video of the real and the generated face."""

    def __init__(self, folder: Path) -> None:
        self.page = folder / f"{_PREFIX}.html"
        self._sections: list[str] = []
        if folder.is_file():
            raise InputError(f"{folder}: is a file; a report needs a folder")
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, reference: ReferenceClip, generated: TrackedVideo) -> None:
        video = f"{_PREFIX}-{len(self._sections) + 1}.mp4"
        aligned = zip(
            reference.real.images,
            generated.images,
            reference.audio.reshape(-1, BLOCK_SIZE),
            strict=True,
        )
        frames = (
            Frame(np.hstack([a, b]), audio, SAMPLE_RATE, i)
            for i, (a, b, audio) in enumerate(aligned)
        )
        write_video(self.page.with_name(video), frames)
        sync = correlation(generated.gap, reference.real.gap)
        self._sections.append(
            f"<h2>{escape(reference.name)}</h2>"
            f"<video src='{video}' controls preload='metadata'></video>"
            "<p>Lip gap, <span class='real'>real (left)</span> and "
            f"<span class='generated'>generated (right)</span>: r = {sync:.2f}</p>"
            "<div class='plot'>"
            f"<svg width='{_PLOT_STEP * len(generated.gap)}' height='{_PLOT_HEIGHT}'>"
            f"{_polyline(reference.real.gap, 'real')}"
            f"{_polyline(generated.gap, 'generated')}</svg></div>"
        )

    def add_pairs(self, table: str, samples: Pixels, columns: list[str]) -> None:
        image = self.page.with_name(f"{_PREFIX}-pairs.png")
        with atomic_path(image) as temporary:
            Image.fromarray(samples).save(temporary)
        self._sections.append(
            f"<h2>Pairs</h2><pre class='plot'>{escape(table)}</pre><div class='columns'>"
            + "".join(f"<span>{escape(name)}</span>" for name in columns)
            + f"</div><img src='{image.name}' alt='A row for each pair'>"
        )

    def finish(self, rows: list[MetricRow]) -> None:
        table = "".join(
            f"<tr class='{row.verdict}'><td>{'<td>'.join(map(escape, row.cells))}" for row in rows
        )
        page = (
            f"<!doctype html><meta charset='utf-8'><title>lipflap eval</title>"
            f"<style>{_STYLE}</style><h1>lipflap eval</h1><table>{table}</table>"
            + "".join(self._sections)
        )
        with atomic_path(self.page) as temporary:
            temporary.write_text(page, encoding="utf-8", errors="replace")


def _polyline(gap: Floats, kind: str) -> str:
    heights = (_PLOT_HEIGHT - 2) * (1 - gap / _PLOT_MAX_GAP)
    points = " ".join(f"{_PLOT_STEP * i},{y:.1f}" for i, y in enumerate(heights) if np.isfinite(y))
    return f"<polyline class='{kind}' points='{points}'/>"
