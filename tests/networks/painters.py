import torch

from lipflap.engine.render.painter import INPUT_PLANES
from lipflap.engine.render.tiles import MOUTH
from lipflap.networks.painter import Painter, SingleTilePainter
from lipflap.trainers.export.graphs import to_onnx


def write_painter(folder):
    """An untrained painter that changes its tile a good deal, as `export` writes one."""
    torch.manual_seed(0)
    painter, path = Painter(INPUT_PLANES, 8), folder / "painter.onnx"
    torch.nn.init.normal_(painter.hourglass.last.weight, std=2)
    shapes = [(1, INPUT_PLANES, MOUTH.height, MOUTH.width)]
    path.write_bytes(to_onnx(SingleTilePainter(painter), ["planes"], shapes, ["maps"]))
    return path
