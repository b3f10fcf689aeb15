import numpy as np
from PIL import Image

from lipflap.engine.weights import Weights
from lipflap.trainers.characters.cast import BUILT_IN
from lipflap.trainers.evaluation.characters import reenact_characters, score_expressions
from lipflap.trainers.synthetic.design import CharacterExpression
from lipflap.trainers.synthetic.drawer import draw_character


def test_a_sprite_is_scored_on_the_regions_that_its_other_expression_changes(tmp_path):
    to_pixels = np.array([[80.0, 0, 192], [0, 80, 190]])
    for name, face in (
        ("shut", CharacterExpression()),
        ("open", CharacterExpression(mouth_open=0.2)),
    ):
        image, _ = draw_character(BUILT_IN["mio"][0], face, (384, 384), to_pixels)
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    rows = {
        row.name.partition(": ")[2]: row for row in reenact_characters(tmp_path, Weights.load())
    }
    assert rows["Mouth PSNR"].verdict == rows["Mouth SSIM"].verdict == "met"
    assert "Eye PSNR" not in rows
    median, worst, refused = score_expressions(tmp_path, Weights.load())
    assert (median.verdict, worst.verdict, refused.value) == ("met", "met", 0)
