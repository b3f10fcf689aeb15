// Fits the template's 60 landmarks to four clicks: two eyes, then two mouth corners.

import { affineMap, midpoint, signedArea, similarityMap } from "./geometry.js";

/**
 * `parts` are the landmark groups of `GET /avatars/ID/sheet`. Each pair of clicks may come in either order, and
 * the face may lie at any angle. Returns null if the clicks cannot be a face's.
 */
export function fitTemplate(template, parts, clicks) {
  const [eyes, corners] = [clicks.slice(0, 2), clicks.slice(2)];
  const mouthCentre = midpoint(...corners);
  if (signedArea(...eyes, mouthCentre) < 0) eyes.reverse();
  const across = ([x, y]) => x * (eyes[1][0] - eyes[0][0]) + y * (eyes[1][1] - eyes[0][1]);
  corners.sort((a, b) => across(a) - across(b));
  if (signedArea(...eyes, mouthCentre) === 0 || across(corners[0]) === across(corners[1])) return null;

  const part = (name) => parts.find((each) => each.name === name);
  const mouth = part("Mouth").line;
  const templateEyes = ["Left eye", "Right eye"].map((name) => template[part(name).others[0]]);
  const templateCorners = [mouth[0], mouth[mouth.length / 2]].map((index) => template[index]);
  // Eyes and brows keep their shapes. The jaw and the nose stretch to reach the mouth, which widens without opening.
  const mapEyes = similarityMap(templateEyes, eyes);
  const mapFace = affineMap([...templateEyes, midpoint(...templateCorners)], [...eyes, mouthCentre]);
  const mapMouth = affineMap([...templateCorners, midpoint(...templateEyes)], [...corners, midpoint(...eyes)]);
  const maps = { Mouth: mapMouth, Jaw: mapFace, Nose: mapFace };
  const fitted = [];
  for (const { name, line, others } of parts) {
    for (const index of [...line, ...others]) fitted[index] = (maps[name] ?? mapEyes)(template[index]);
  }
  return fitted;
}
