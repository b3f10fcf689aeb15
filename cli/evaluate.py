"""`lipflap eval`: how it looks."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..engine.errors import InputError
from .options import WeightsOption, limit_blas_threads, requires_extra

if TYPE_CHECKING:
    from ..trainers.evaluation.image_metrics import Lpips

_log = logging.getLogger(__name__)


def evaluate(
    videos: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[VIDEOS]", help="Talking videos, or folders of them."),
    ] = None,
    characters: Annotated[
        Path | None, typer.Option(help="A folder of labelled drawings, in which to find faces.")
    ] = None,
    cascade: Annotated[
        Path | None, typer.Option(help="An OpenCV face cascade, as a baseline for those.")
    ] = None,
    noise: Annotated[
        list[Path] | None,
        typer.Option(help="A sound with no voice in it, or a folder of them. May be repeated."),
    ] = None,
    made: Annotated[
        Path | None,
        typer.Option(help="Score another system's videos, named as VIDEOS are, in place of ours."),
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(help="A dataset, on whose pairs of faces to score by region.")
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(help="A landmark preset's run or weights, for --pairs. May be repeated."),
    ] = None,
    most: Annotated[int, typer.Option(min=1, help="How many pairs of each fold, at most.")] = 500,
    lpips: Annotated[
        bool, typer.Option(help="With --pairs or --made: measure LPIPS if it is installed.")
    ] = True,
    report: Annotated[
        Path | None, typer.Option(help="A folder for side-by-side clips, plots and pictures.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes blinks, gaze and sway.")] = 0,
    weights: WeightsOption = None,
) -> None:
    """Compare what a picture is made to do with real videos, or with pairs of real pictures."""
    if made and (noise or not videos):
        raise InputError("--made needs the real VIDEOS, and takes no --noise")
    if noise and not videos:
        raise InputError("--noise needs VIDEOS")
    if cascade and not characters:
        raise InputError("--cascade needs --characters DIR")
    if model and not pairs:
        raise InputError(
            "--model needs --pairs DATASET; to run it on VIDEOS, export it for --weights"
        )
    if not (videos or characters or pairs):
        raise InputError("nothing to evaluate: give VIDEOS, --characters DIR or --pairs DATASET")
    limit_blas_threads()
    with requires_extra("measure"):
        from ..engine.weights import Weights
        from ..trainers.data.sources import audio_files
        from ..trainers.evaluation import baseline, metrics
        from ..trainers.evaluation.characters import evaluate_characters, reenact_characters
        from ..trainers.evaluation.pairs import load_model, score_pairs
        from ..trainers.evaluation.report import Report, as_text, clips_under

    rivals = baseline.match_videos(videos, made) if videos and made else []
    clips = [real for real, _ in rivals] or [p for root in videos or [] for p in clips_under(root)]
    noises = [path for root in noise or [] for path in audio_files(root, clips)]
    models = Weights.load(weights)
    with requires_extra("train"):
        trained = [load_model(folder) for folder in model or []]
    page = Report(report) if report and (clips or pairs) else None
    distance = _lpips() if lpips and (pairs or made) else None
    if characters:
        found = evaluate_characters(characters, models, cascade)
        typer.echo(as_text(found + reenact_characters(characters, models)))
    if pairs:
        own = [load_model(models.folder)] if models.fomm else []
        shipped = Weights.load() if own else models
        table = score_pairs(pairs, own + trained, shipped, distance, most)
        typer.echo(table)
        if page:
            page.add_pairs(str(table), table.samples, ["source", "real", *table.shown])
    rows = []
    if rivals:
        rows = baseline.evaluate_baseline(rivals, models, distance, page)
    elif clips:
        rows = metrics.evaluate(clips, noises, models, page, seed)
    elif page:
        page.finish([])
    if rows:
        typer.echo(as_text(rows))
    if page:
        typer.echo(f"Wrote {page.page}")


def _lpips() -> "Lpips | None":
    from ..trainers.evaluation.image_metrics import load_lpips

    try:
        return load_lpips()
    except InputError as error:
        _log.warning("LPIPS is left out: %s", error)
        return None
