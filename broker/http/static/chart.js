// A chart of the last minutes. A series is a name and its points, each [time in ms, value].

import { el, svg } from "./dom.js";

const WIDTH = 600;
const HEIGHT = 100;
const LONGEST_MS = 300_000;

/** Add a point to a series that the page collects itself. A value that is not known ends it. */
export function remember(points, at, value) {
  if (value == null) points.length = 0;
  else points.push([at, value]);
  while (points.length && points[0][0] < at - LONGEST_MS) points.shift();
  return points;
}

/** The growth of a total, for each second. */
export function rates(points) {
  return points.slice(1).map(([at, total], index) => {
    const [before, earlier] = points[index];
    return [at, (Math.max(total - earlier, 0) * 1000) / Math.max(at - before, 1)];
  });
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

export function chart(title, format, series) {
  const times = series[0].points.map(([at]) => at);
  const minutes = Math.min(Math.max(Math.floor((times.at(-1) - times[0]) / 60_000) || 0, 1), 5);
  const x = (at) => WIDTH * (1 - (times.at(-1) - at) / (minutes * 60_000));
  const shown = (points) => points.filter((_, index) => !(x(times[index + 1]) < 0));
  const values = series.flatMap(({ points }) => shown(points).map(([, value]) => value));
  const top = roundUp(Math.max(2, ...values) * 1.05);
  const y = (value) => HEIGHT * (1 - value / top);

  const curves = series.map(({ points }, index) => {
    if (points.length < 2) return null;
    const line = points
      .map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`)
      .join(" ");
    const area = `${x(times[0]).toFixed(1)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}`;
    const shapes = [svg("polygon", { points: area }), svg("polyline", { points: line })];
    return svg("g", { class: `series-${index}` }, shapes);
  });
  const columns = times.slice(1).map((at, index) => {
    const lines = series.map(({ name, points }) => `${name}: ${format(points[index + 1][1])}`);
    const ago = `${Math.round((times.at(-1) - at) / 1000)} s ago`;
    const box = { x: x(times[index]), width: x(at) - x(times[index]), height: HEIGHT };
    return svg("rect", box, svg("title", {}, [ago, ...lines].join("\n")));
  });
  const grid = [0.5, 50, 99.5].map((y1) => svg("line", { x2: WIDTH, y1, y2: y1 }));
  const legend = series.map(({ name, points }, index) =>
    el(`div.series-${index}`, el("b", format(points.at(-1)?.[1])), el("span", name)),
  );
  const canvas = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return el(
    "figure.card.chart",
    el("figcaption", title),
    el("div.legend", legend),
    el("div.scale", times.length > 1 ? format(top) : "Measuring…"),
    svg("svg", { ...canvas, role: "img", "aria-label": title }, grid, curves, columns),
    el("div.axis", el("span", `${minutes} min ago`), el("span", "now")),
  );
}
