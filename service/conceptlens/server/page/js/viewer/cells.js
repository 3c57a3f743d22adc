// Geometry of a map. Cells are rows of numbers, and points are in shares of the map's sides.

const FINE = 4; // samples for each cell

export const sumOf = (cells) => cells.flat().reduce((sum, value) => sum + value, 0);

export const scaled = (cells, factor) => cells.map((row) => row.map((value) => value * factor));

/** From a point of the map to one of the image, of which the map covers `region`. */
export const inImage = ([left, top, right, bottom], [x, y]) => [
  left + x * (right - left),
  top + y * (bottom - top),
];

/** The centre of the highest cell. Of equal ones, that with the highest neighbours. */
export function peak(cells) {
  let best = { score: -Infinity };
  cells.forEach((values, row) =>
    values.forEach((value, column) => {
      const around = cells.slice(Math.max(row - 1, 0), row + 2);
      const near = sumOf(around.map((each) => each.slice(Math.max(column - 1, 0), column + 2)));
      const score = value + near / 9;
      if (score > best.score) best = { score, row, column };
    }),
  );
  return [(best.column + 0.5) / cells[0].length, (best.row + 0.5) / cells.length];
}

/** The map between its cells' centres. Outside, it is 0, so that every outline closes. */
function sampled(cells) {
  const [rows, columns] = [cells.length, cells[0].length];
  const between = (step, count, valueAt) => {
    const place = Math.min(Math.max((step + 0.5) / FINE - 0.5, 0), count - 1);
    const share = place % 1;
    return (1 - share) * valueAt(Math.floor(place)) + share * valueAt(Math.ceil(place));
  };
  return (x, y) => {
    if (x < 0 || y < 0 || x >= columns * FINE || y >= rows * FINE) return 0;
    return between(y, rows, (row) => between(x, columns, (column) => cells[row][column]));
  };
}

/** Closed lists of points around what is above the level, by marching squares. */
export function outlines(cells, level) {
  const valueAt = sampled(cells);
  const [width, height] = [cells[0].length * FINE, cells.length * FINE];
  const steps = new Map(); // from the edge by which a line enters a square
  for (let y = -1; y < height; y++)
    for (let x = -1; x < width; x++) {
      const corners = [
        [x, y],
        [x + 1, y],
        [x + 1, y + 1],
        [x, y + 1],
      ];
      const crossings = corners.flatMap(([x0, y0], side) => {
        const [x1, y1] = corners[(side + 1) % 4];
        const [from, to] = [valueAt(x0, y0), valueAt(x1, y1)];
        if (from > level === to > level) return [];
        const share = (level - from) / (to - from);
        const point = [
          (x0 + share * (x1 - x0) + 0.5) / width,
          (y0 + share * (y1 - y0) + 0.5) / height,
        ];
        return { edge: `${x0 + x1} ${y0 + y1}`, rises: to > level, point };
      });
      crossings.forEach(({ edge, rises, point }, place) => {
        if (rises) steps.set(edge, { point, next: crossings[(place + 1) % crossings.length].edge });
      });
    }
  const loops = [];
  for (let [edge] of steps) {
    const loop = [];
    for (let step; (step = steps.get(edge)); edge = step.next) {
      loop.push(step.point);
      steps.delete(edge);
    }
    loops.push(loop);
  }
  return loops;
}
