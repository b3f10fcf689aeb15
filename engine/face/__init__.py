"""Face analysis: detection, landmarks, head pose, and tracking through video."""

from typing import Literal

# A photo's mesh is cut at lips and lids; a drawing's mouth and eyes are redrawn.
Kind = Literal["photo", "drawing"]
