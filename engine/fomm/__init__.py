"""TODO"""

from typing import TYPE_CHECKING

from ..errors import InputError
from ..settings import Settings
from ..weights import Weights
from ..weights.folder import FONT
from .font import FontDriver
from .models import FommModels

if TYPE_CHECKING:
    from ..avatar import Avatar


_NEED_NAMED_POINTS = ("lips", "mouth", "blinks", "expression")  # of the settings


def create_font_driver(weights: Weights, avatar: "Avatar") -> FontDriver | None:
    """None unless these weights need one."""
    return FontDriver(models, avatar) if (models := _font(weights)) else None


def check_settings_supported(weights: Weights, settings: Settings) -> None:
    for name in _NEED_NAMED_POINTS:
        if (value := getattr(settings, name)) != getattr(Settings, name):
            require_named_keypoints(weights, f"{name}={value!r}")


def require_named_keypoints(weights: Weights, wish: str) -> None:
    """FONT's keypoints are learnt and have no names, so nothing but its own driver moves them."""
    if models := _font(weights):
        raise InputError(
            f"{models.name} weights cannot be used with {wish}, as only the voice moves their "
            "keypoints; use the shipped weights or landmark-ll"
        )


def _font(weights: Weights) -> FommModels | None:
    return weights.fomm if weights.fomm and weights.fomm.sees == FONT else None
