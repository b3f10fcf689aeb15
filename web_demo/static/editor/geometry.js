// 2D transforms of points, each an `[x, y]` with y downwards. A drag runs `from` one point `to` another.

export function translate(points, from, to) {
  return points.map((point) => point.map((value, axis) => value + to[axis] - from[axis]));
}

/** The dragged corner follows the pointer, and the opposite corner stays fixed. */
export function scaleByCorner(points, from, to) {
  const [low, high] = bounds(points);
  return points.map((point) =>
    point.map((value, axis) => {
      const [ends, extent] = [[low[axis], high[axis]], high[axis] - low[axis]];
      const [fixed, sign] = from[axis] > (ends[0] + ends[1]) / 2 ? [ends[0], 1] : [ends[1], -1];
      const scale = extent ? 1 + (sign * (to[axis] - from[axis])) / extent : 1;
      return fixed + (value - fixed) * Math.max(scale, 0.02);
    }),
  );
}

export function rotate(points, from, to) {
  const [cx, cy] = midpoint(...bounds(points));
  const angle = Math.atan2(to[1] - cy, to[0] - cx) - Math.atan2(from[1] - cy, from[0] - cx);
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map(([x, y]) => [cx + (x - cx) * cos - (y - cy) * sin, cy + (x - cx) * sin + (y - cy) * cos]);
}

export function bounds(points, margin = 0) {
  const axes = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [axes.map((all) => Math.min(...all) - margin), axes.map((all) => Math.max(...all) + margin)];
}

export function midpoint(low, high) {
  return low.map((value, axis) => (value + high[axis]) / 2);
}

/** Anticlockwise about the origin. Only signs and axes change, so the inverse is exact. */
export function rotateQuarterTurns(points, turns) {
  if (turns % 4 === 0) return points;
  const turned = points.map(([x, y]) => [y, -x]);
  return rotateQuarterTurns(turned, turns - 1);
}

/** Positive if the triangle runs clockwise on the screen. */
export function signedArea(a, b, c) {
  return ((b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1])) / 2;
}

/** The function that takes one triangle to another, by barycentric coordinates. */
export function affineMap([a, b, c], target) {
  return (point) => {
    const areas = [signedArea(point, b, c), signedArea(a, point, c), signedArea(a, b, point)];
    const weights = areas.map((area) => area / signedArea(a, b, c));
    return [0, 1].map((axis) => weights.reduce((sum, weight, i) => sum + weight * target[i][axis], 0));
  };
}

/** The function that takes one pair of points to another, by rotation, uniform scaling and translation. */
export function similarityMap(source, target) {
  const withRightAngle = ([a, b]) => [a, b, [a[0] - (b[1] - a[1]), a[1] + (b[0] - a[0])]];
  return affineMap(withRightAngle(source), withRightAngle(target));
}
