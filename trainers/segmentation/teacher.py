"""Pseudo-labels of a character's parts from SAM 2.1, prompted with points placed from landmarks."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.parts import face_coordinates, face_frame, fill_polygons
from ...engine.media.affine import crop_transform, inverse, resample, transform
from ..pretrained import IMAGENET_STATISTICS, imagenet_normalise
from . import labels

Mask = NDArray[np.bool_]

_SIDE = 512  # pixels: half of SAM's own input side, which takes a fifth of the time
_SPAN, _DROP = 7.0, 0.7  # face sizes: the labelled square's side, and its offset below the face
_BOX = (2, 3)  # SAM's prompt labels for a box's corners
_CHEST = ((0, 0.8), (-0.7, 1.8), (0.7, 1.8))  # prompts, in face sizes from the chin
_HAIR_TOLERANCE = 35  # the RGB distance within which a pixel has the hair's colour


class Sam:
    """SAM 2.1 on one square region of an image at a time."""

    def __init__(self, name: str) -> None:
        from transformers import Sam2Config, Sam2Model  # The import takes seconds.

        try:
            config: Any = Sam2Config.from_pretrained(name)
            config.prompt_encoder_config.image_size = _SIDE
            config.vision_config.backbone_feature_sizes = [[_SIDE // s] * 2 for s in (4, 8, 16)]
            self._model: Any = Sam2Model.from_pretrained(name, config=config).eval()
        except (OSError, ValueError) as error:
            raise InputError(f"{name}: not a SAM 2 model, or it cannot be downloaded") from error
        self._autocast = torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported())

    @torch.inference_mode()
    def encode(self, image: Pixels, to_square: Floats) -> None:
        square = resample(image, to_square, _SIDE, _SIDE)
        pixels = imagenet_normalise(
            torch.tensor(square).permute(2, 0, 1) / 255, IMAGENET_STATISTICS
        )
        with self._autocast:
            self._embeddings = self._model.get_image_embeddings(pixels[None])
        self._to_square, self._size = to_square, image.shape[1::-1]

    @torch.inference_mode()
    def masks(self, points: Floats, kinds: list[int]) -> list[tuple[Mask, float]]:
        """Three masks in the image's pixels, with their predicted IoU. Kind 1 is in, 0 is out."""
        prompts = torch.tensor(transform(self._to_square, points), dtype=torch.float32)
        output = self._model(
            image_embeddings=[level.float() for level in self._embeddings],
            input_points=prompts[None, None],
            input_labels=torch.tensor(kinds)[None, None],
        )
        to_image = inverse(self._to_square) @ np.vstack([crop_transform(0, 4), [0, 0, 1]])
        # The blur removes the checkerboard that SAM's upsampler leaves in uncertain regions.
        smooth = (cv2.GaussianBlur(each.numpy(), (3, 3), 0.7) for each in output.pred_masks[0, 0])
        masks = (
            cv2.warpAffine(logits, to_image, self._size, borderMode=cv2.BORDER_REPLICATE) > 0
            for logits in smooth
        )
        return list(zip(masks, output.iou_scores[0, 0].tolist(), strict=True))


def label_parts(
    sam: Sam, image: Pixels, landmarks: Floats, character: Mask | None
) -> tuple[Pixels, Mask]:
    """The partial labels of an RGB image, and its character's mask.

    With no `character` mask given, SAM makes one, and sees the whole image.
    """
    height, width = image.shape[:2]
    to_image = inverse(face_frame(landmarks))
    size = float(np.hypot(*to_image[0, :2]))
    span, centre = _SPAN * size, transform(to_image, np.array([0, _DROP]))
    if character is None or max(height, width) < span:
        span, centre = max(height, width), np.array([width, height]) / 2
    to_square = crop_transform(centre - span / 2, _SIDE / span)
    sam.encode(image, to_square)
    seen = cv2.warpAffine(np.ones((_SIDE, _SIDE), np.uint8), inverse(to_square), (width, height))
    regions = _Regions(landmarks, width, height)
    if character is None:
        character = _find_character(sam, regions)
    skin = _find_skin(sam, regions) & character
    hair = _find_hair(sam, regions, image, character, skin) & (seen > 0)
    body = _find_body(sam, regions, character) & (seen > 0)
    return _combine(regions, skin, hair, body, seen > 0), character


def label_by_place(landmarks: Floats, width: int, height: int) -> Pixels:
    """The weaker partial labels that the landmarks give without SAM."""
    regions = _Regions(landmarks, width, height)
    parts = np.where(regions.near(regions.oval, 0.8), labels.CHARACTER, labels.HAIR | labels.BODY)
    parts[regions.oval] = labels.FACE | labels.FRONT_HAIR
    parts[regions.core] = labels.FACE
    parts[regions.y > regions.chin + 1] = labels.BACK_HAIR | labels.BODY
    parts[regions.y > regions.chin + 4] = labels.BODY
    return parts.astype(np.uint8)


class _Regions:
    """What the landmarks alone say about an image's pixels."""

    def __init__(self, landmarks: Floats, width: int, height: int) -> None:
        def filled(*polygons: Floats) -> Mask:
            return fill_polygons(list(polygons), width, height) > 127

        self.to_image = inverse(face_frame(landmarks))
        self.size = float(np.hypot(*self.to_image[0, :2]))
        self.x, self.y = face_coordinates(landmarks, width, height)
        local = transform(face_frame(landmarks), landmarks)
        contour = local[layout.LANDMARK_CONTOUR]
        self.chin, self.eye_level = contour[:, 1].max(), local[layout.LANDMARK_PUPILS, 1].mean()
        self.left, self.right = contour[:, 0].min(), contour[:, 0].max()
        self.middle = (self.left + self.right) / 2
        self.brow_level = local[np.concatenate(layout.LANDMARK_BROWS), 1].min()
        crown = [[self.right, self.brow_level - 0.5], [self.left, self.brow_level - 0.5]]
        self.oval = filled(transform(self.to_image, np.vstack([contour, crown])))
        mouth = landmarks[layout.LANDMARK_MOUTH]
        under_eyes = np.array([landmarks[eye[7]] for eye in layout.LANDMARK_EYES])
        cheeks = 0.65 * under_eyes + 0.35 * mouth[[0, 5]]
        jaw = 0.75 * landmarks[layout.LANDMARK_CONTOUR[11:4:-1]] + 0.25 * mouth.mean(axis=0)
        self.core = filled(np.vstack([cheeks, jaw]), mouth)  # certainly face
        self.eyes = filled(*(landmarks[eye] for eye in layout.LANDMARK_EYES))
        self.face_points = np.vstack([cheeks, landmarks[layout.LANDMARK_NOSE], jaw[3]])
        self.chest = (abs(self.x - self.middle) < 0.7) & (abs(self.y - self.chin - 1.2) < 0.6)

    def at(self, *points: tuple[float, float]) -> Floats:
        return transform(self.to_image, np.array(points))

    def near(self, mask: Mask, distance: float) -> Mask:
        """The pixels within `distance` face sizes of `mask`."""
        return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) <= distance * self.size


def _coverage(mask: Mask, region: Mask) -> float:
    return float((mask & region).sum() / max(region.sum(), 1))


def _nearest(mask: Mask, points: Floats) -> Floats:
    """The pixel of `mask` that is nearest to each point."""
    pixels = np.argwhere(mask)[::7, ::-1]
    return pixels[np.linalg.norm(pixels - points[:, None], axis=2).argmin(axis=1)].astype(float)


def _find_character(sam: Sam, regions: _Regions) -> Mask:
    middle, chin = regions.middle, regions.chin
    wanted = regions.at(
        (middle, regions.brow_level - 0.75),
        *((middle + side, chin + 1) for side in (-0.9, 0, 0.9)),
    )
    points = np.vstack([regions.face_points[2:3], _nearest(np.ones_like(regions.core), wanted)])
    candidates = sam.masks(points, [1] * len(points))
    mask, _ = max(candidates, key=lambda c: c[1] + _coverage(c[0], regions.oval | regions.chest))
    # Small holes are SAM's own, as in a patterned tie.
    _, holes, stats, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8))
    return (
        mask
        | (stats[:, cv2.CC_STAT_AREA] < 0.1 * regions.size**2)[np.asarray(holes, int)]
        | regions.core
    )


def _find_skin(sam: Sam, regions: _Regions) -> Mask:
    box = regions.at((regions.left, regions.brow_level - 0.6), (regions.right, regions.chin))
    points = np.vstack([regions.face_points, box])
    candidates = sam.masks(points, [1] * len(regions.face_points) + list(_BOX))
    beyond = ~regions.near(regions.oval, 0.3) & (regions.y < regions.chin)

    def merit(candidate: tuple[Mask, float]) -> float:
        mask, score = candidate
        return score + _coverage(mask, regions.core) - 3 * _coverage(beyond, mask)

    return max(candidates, key=merit)[0]


def _find_hair(sam: Sam, regions: _Regions, image: Pixels, character: Mask, skin: Mask) -> Mask:
    """Whatever covers the skull is hair or headwear, and the prompts lie in that."""
    cap = character & ~regions.near(skin | regions.core, 0.06) & (regions.y < regions.eye_level)
    cap &= regions.near(regions.oval, 0.9) & ~regions.near(~character, 0.06)
    if cap.sum() < 0.15 * regions.size**2:
        return np.zeros_like(cap)
    level = regions.brow_level
    wanted = regions.at(
        (regions.middle, level - 0.9),
        (regions.left - 0.1, level - 0.2),
        (regions.right + 0.1, level - 0.2),
    )
    inside = [_nearest(cap, wanted)]
    # Long hair needs prompts of its own: patches of the cap's colour on either side of the jaw.
    smooth = cv2.medianBlur(image, 5)
    alike = np.linalg.norm(smooth - np.median(smooth[cap], axis=0), axis=2) < _HAIR_TOLERANCE
    alike &= character & ~regions.near(skin | regions.oval, 0.15)
    alike &= (regions.y > regions.eye_level + 0.4) & (regions.y < regions.chin - 0.3)
    for x, side in ((regions.left - 0.3, regions.x < 0), (regions.right + 0.3, regions.x > 0)):
        patch = ~regions.near(~(alike & side & regions.near(regions.oval, 0.8)), 0.05)
        if patch.sum() > 0.03 * regions.size**2:
            inside.append(_nearest(patch, regions.at((x, regions.chin - 0.5))))
    outside = [regions.face_points[2], regions.at((regions.middle, regions.chin + 0.6))]
    points = np.vstack(inside + outside)
    candidates = sam.masks(points, [1] * (len(points) - 2) + [0, 0])

    def merit(candidate: tuple[Mask, float]) -> float:
        mask, score = candidate
        spill = _coverage(mask, regions.core) + _coverage(mask, regions.chest)
        return score + _coverage(mask, cap) - 3 * spill

    return max(candidates, key=merit)[0] & character


def _find_body(sam: Sam, regions: _Regions, character: Mask) -> Mask:
    torso = character & (regions.y > regions.chin + 0.15) & ~regions.near(~character, 0.1)
    if torso.sum() < 0.2 * regions.size**2:
        return np.zeros_like(torso)
    wanted = regions.at(*((regions.middle + x, regions.chin + y) for x, y in _CHEST))
    outside = np.vstack(
        [regions.face_points[2], regions.at((regions.middle, regions.brow_level - 0.8))]
    )
    candidates = sam.masks(np.vstack([_nearest(torso, wanted), outside]), [1, 1, 1, 0, 0])
    head = character & (regions.y < regions.eye_level) | regions.core

    def merit(candidate: tuple[Mask, float]) -> float:
        mask, score = candidate
        return 0.5 * score + _coverage(mask, torso) - 3 * _coverage(mask, head)

    return max(candidates, key=merit)[0] & character


def _combine(regions: _Regions, skin: Mask, hair: Mask, body: Mask, seen: Mask) -> Pixels:
    """A pixel that two masks claim, or none, keeps each class that its place allows."""
    y, by_face = regions.y, regions.near(regions.oval, 0.35)
    under_jaw = ~regions.near(regions.oval, 0.05) & (y > (regions.chin + regions.eye_level) / 2)
    face, body = skin & ~under_jaw, (body | skin & under_jaw) & (y > regions.brow_level)
    body &= ~regions.oval | regions.near(~regions.oval, 0.08)
    claimed = face * labels.FACE | hair * labels.HAIR | body * labels.BODY
    hair_end = y[hair].max(initial=regions.eye_level) + 0.5
    hair_end = np.inf if hair_end > regions.chin + 0.5 else max(hair_end, regions.chin - 0.7)
    may_be_body = (y > regions.eye_level + 0.6) & ~regions.oval | ~regions.near(regions.oval, 1.2)
    possible = by_face * labels.FACE | (y < hair_end) * labels.HAIR | may_be_body * labels.BODY
    parts = np.where(claimed > 0, claimed, possible)
    neck = (abs(regions.x - regions.middle) < 0.3) & under_jaw & (y < regions.chin + 0.8)
    neck &= claimed == 0
    parts[neck] = labels.BODY
    parts[regions.core | regions.eyes & ~hair] = labels.FACE
    # SAM cannot tell front hair from back hair. Their places decide, with a margin between.
    parts[
        regions.oval | (y < regions.eye_level) & regions.near(regions.oval, 0.6)
    ] &= ~labels.BACK_HAIR
    parts[~by_face & (y > regions.eye_level + 0.3)] &= ~labels.FRONT_HAIR
    parts[~seen & (y < regions.chin)] = labels.HAIR | labels.BODY
    return np.where(parts > 0, parts, labels.CHARACTER).astype(np.uint8)
