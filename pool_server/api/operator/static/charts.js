// Charts in SVG. A series' name is a class, which gives it its colour.

import { clock, count, encoded, h, sum, words } from "./dom.js";

const INTERVALS = 60;
const FEWEST_INTERVALS = 10;

// The pool leaves out intervals in which nothing happened. A young pool's charts start with it.
export function everyInterval({ now, step, intervals }) {
  const known = new Map(intervals.map((each) => [each.at, each]));
  const last = Math.floor(now / step) * step;
  const length = Math.min(INTERVALS, Math.max(FEWEST_INTERVALS, (last - (intervals[0]?.at ?? last)) / step + 1));
  return Array.from({ length }, (_, i) => {
    const at = last - (length - 1 - i) * step;
    return known.get(at) ?? { at, timings: {}, outcomes: {}, errors: {}, peaks: {} };
  });
}

export function stacked(intervals, series, valueOf, { label, height, legend }) {
  const columns = intervals.map((each) => series.map((name) => valueOf(each, name) ?? 0));
  const top = roundUp(Math.max(...columns.map(sum)));
  const bars = columns.map((values, i) => {
    const told = series.flatMap((name, n) => (values[n] ? `${words(name)} ${values[n]}` : []));
    let y = 100;
    return h(
      "g",
      h("title", [clock(intervals[i].at), ...told].join("\n")),
      values.map((value, n) => {
        const tall = (value / top) * 100;
        y -= tall;
        return value > 0 && h(`rect.${series[n]}`, { x: i + 0.1, width: 0.8, y, height: tall });
      }),
    );
  });
  const lines = [0, 50, 100].map((y) => h("line", { x1: 0, x2: intervals.length, y1: y, y2: y }));
  const times = [0, intervals.length >> 1, -1].map((i) => clock(intervals.at(i).at).slice(0, -3));
  const key = series.map((name, n) => [name, legend(columns.map((values) => values[n]))]);
  return [
    h(
      "div.chart",
      h("div.scale", [top, top / 2, 0].map((value) => h("span", count(value)))),
      canvas(`0 0 ${intervals.length} 100`, { height, "aria-label": label }, lines, bars),
      h("div.times", times.map((time) => h("span", time))),
    ),
    h(
      "ul.legend",
      key.map(([name, text]) => text && h("li", h(`i.${name}`), `${words(name)} `, h("b", text))),
    ),
  ];
}

// `points` are { x, y, told, target }, by x. A click on one leads to its `target`, if it has one.
export function curve(points, nameOf, label) {
  const [first, last] = [points[0].x, points.at(-1).x];
  const low = Math.floor(Math.min(0, ...points.map((each) => each.y)));
  const high = Math.ceil(Math.max(1, ...points.map((each) => each.y)));
  const xs = points.map((each) => (last > first ? (100 * (each.x - first)) / (last - first) : 50));
  const places = points.map((each, i) => `${xs[i]} ${(100 * (high - each.y)) / (high - low)}`);
  const marks = points.map(({ told, target }, i) => {
    const [from, to] = [xs[i - 1] ?? -1, xs[i + 1] ?? 101].map((x) => (x + xs[i]) / 2);
    const go = target && { class: "target", click: () => (location.hash = encoded(target)) };
    const reach = h("rect.reach", { x: from, width: to - from, height: 100 });
    return h("g", go, h("title", told), reach, h(points.length > 48 ? "path.dot.faint" : "path.dot", { d: `M${places[i]}h0` }));
  });
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  const ends = last > first ? [first, last] : [first];
  return h(
    "div.chart",
    h("div.scale", quarters.map((part) => h("span", String(high - part * (high - low))))),
    canvas(
      "0 0 100 100",
      { height: 236, "aria-label": label },
      quarters.map((part) => h("line", { x1: 0, x2: 100, y1: 100 * part, y2: 100 * part })),
      h("path.area", { d: `M${xs[0]} 100L${places.join("L")}V100z` }),
      h("path.curve", { d: `M${places.join("L")}` }),
      marks,
    ),
    h("div.times", ends.map((x) => h("span", nameOf(x)))),
  );
}

// `bars` are [name, count, meaning].
export function histogram(bars, axis, label) {
  const top = roundUp(Math.max(...bars.map(([, number]) => number)));
  const shapes = bars.map(([name, number, meaning], i) => {
    const height = (100 * number) / top;
    return h("g", h("title", `${meaning}: ${count(number)}`), h(`rect.${name}`, { x: i + 0.08, width: 0.84, y: 100 - height, height }));
  });
  const lines = [0, 50, 100].map((y) => h("line", { x1: 0, x2: bars.length, y1: y, y2: y }));
  return h(
    "div.chart",
    h("div.scale", [top, top / 2, 0].map((value) => h("span", count(value)))),
    canvas(`0 0 ${bars.length} 100`, { height: 128, "aria-label": label }, lines, shapes),
    h("div.times", axis.map((text) => h("span", text))),
  );
}

export function sparkline(values, describe, label) {
  const top = Math.max(...values, 0.01); // Microseconds should not look like a peak.
  const bars = values.map((value, i) => {
    const height = Math.max(8, (value / top) * 100);
    const box = { x: i + 0.1, width: 0.8, y: 100 - height, height };
    return value > 0 && h("rect.containers", box, h("title", describe(i)));
  });
  const floor = h("line", { x1: 0, x2: values.length, y1: 100, y2: 100 });
  return canvas(`0 0 ${values.length} 100`, { height: 20, "aria-label": label }, floor, bars);
}

// `parts` are [name, start, length], as fractions of the whole.
export function meter(parts, label) {
  const bars = parts.map(([name, x, width]) => h(`rect.${name}`, { x, width, height: 1 }));
  return h("span.meter", canvas("0 0 1 1", { height: 8, "aria-label": label }, h("title", label), bars));
}

function canvas(viewBox, attributes, ...shapes) {
  return h("svg", { viewBox, preserveAspectRatio: "none", role: "img", ...attributes }, shapes);
}

// To an even number with one or two digits that count, so that its half is whole too.
function roundUp(value) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(Math.max(value, 1) / 4)));
  return Math.max(unit, Math.ceil(value / unit) * unit);
}
