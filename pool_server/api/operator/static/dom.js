// Builds elements. Strings only ever become text nodes and attribute values.

const SVG = new Set(["svg", "rect", "line", "text", "title", "g", "path"]);

export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) {
      for (const [name, value] of Object.entries(part)) {
        if (typeof value === "function") element.addEventListener(name, value);
        else if (value !== undefined && value !== false) element.setAttribute(name, value);
      }
    } else if (part || part === 0) element.append(part);
  }
  return element;
}

// Replaces what `target` holds, but leaves the reader's selection, focus and open rows alone.
export function paint(target, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && target.contains(selection.anchorNode)) return;
  const next = h("div", children);
  const opened = new Map([...target.querySelectorAll("details")].map((d) => [d.id, d.open]));
  for (const each of next.querySelectorAll("details")) each.open = opened.get(each.id) ?? each.open;
  if (target.firstChild?.isEqualNode(next)) return;
  const focusable = () => [...target.querySelectorAll("a, summary, button")];
  const focused = focusable().find((each) => each === document.activeElement);
  const scrolled = [...target.querySelectorAll("pre[id], .short[id]")].map((each) => [each.id, each.scrollTop]);
  target.replaceChildren(next);
  for (const [id, top] of scrolled) document.getElementById(id)?.scrollTo({ top });
  if (focused) focusable().find((each) => each.isEqualNode(focused))?.focus({ preventScroll: true });
}

export const into = (id, ...children) => paint(document.getElementById(id), children);

export function tile(name, value, note, alarming = false) {
  return h(alarming ? "div.card.alarming" : "div.card", h("h2", name), h("b", value), h("p", { title: note }, note));
}

// An empty `run` stands for the episodes that have none.
export function encoded(query) {
  const given = Object.entries(query).filter(([name, value]) => value !== undefined && (value !== "" || name === "run"));
  return String(new URLSearchParams(given));
}

// A heading that starts with ">" is that of a column of numbers.
export function table(headings, rows) {
  const cell = (tag, column) => (headings[column].startsWith(">") ? `${tag}.number` : tag);
  return h(
    "table",
    h("thead", h("tr", headings.map((text, i) => h(cell("th", i), text.replace(">", ""))))),
    h("tbody", rows.map((row) => h("tr", row.map((value, i) => h(cell("td", i), value))))),
  );
}

export const words = (name) => name.replaceAll("_", " ");
export const badge = (name, text = words(name)) => h(`span.badge.${name}`, text);
export const empty = (text) => h("p.empty", text);
export const count = (number) => number.toLocaleString("en");
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
export const link = (query, ...content) => h("a", { href: `#${encoded(query)}` }, content);
export const decimal = (number) => number.toFixed(2);
export const shortId = (id) => id.slice(0, -16) || id;

export function percent(part, whole) {
  if (!whole) return "–";
  const share = (100 * part) / whole;
  if (share > 0 && share < 0.1) return "<0.1%";
  return `${share < 10 || share > 99 ? +share.toFixed(1) : Math.round(share)}%`;
}

export function duration(seconds) {
  if (seconds < 0.00005) return "0";
  if (seconds < 0.00995) return `${+(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 99.95) return `${+seconds.toFixed(1)} s`;
  return seconds < 6000 ? `${+(seconds / 60).toFixed(1)} min` : `${+(seconds / 3600).toFixed(1)} h`;
}

export function clock(seconds) {
  const time = new Date(seconds * 1000);
  const today = time.toDateString() === new Date().toDateString();
  const day = today ? "" : `${time.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  return day + time.toLocaleTimeString("en-GB");
}
