// Stacked columns. The arrow keys move between them.

import { h } from "../dom.js";
import { ONE, dollars, percent, round, sum } from "../money.js";

const LINES = 4n;
const MOST_TICKS = 6;

function step(highest) {
  for (let power = ONE / 10n ** 6n; ; power *= 10n) {
    const found = [10n, 15n, 20n, 25n, 30n, 40n, 50n, 60n, 80n].find(
      (n) => n * power * LINES >= highest,
    );
    if (found) return found * power;
  }
}

function move(event) {
  const next = { ArrowLeft: "previousSibling", ArrowRight: "nextSibling" }[event.key];
  event.target[next]?.focus();
}

/** Each of `series` has a `name`, a `colour` and `amounts`, one for each label. */
export function chart(labels, series) {
  const totals = labels.map((_, index) => sum(series.map((each) => each.amounts[index])));
  const top = step(totals.reduce((a, b) => (a > b ? a : b), 0n)) * LINES;
  const colour = (each) => ({ "--colour": `var(--series-${each.colour})` });
  const swatch = (each) => h("span.swatch.clip", colour(each), each.name);

  function column(label, index) {
    const parts = series.filter((each) => each.amounts[index]);
    const line = (name, amount) => h("div.line", name, h("span", dollars(amount)));
    return h(
      `div.column.${index >= labels.length / 2 ? "late" : ""}`,
      {
        role: "img",
        tabindex: index === labels.length - 1 ? 0 : -1,
        "aria-label": `${label}: ${dollars(totals[index])}`,
      },
      parts.map((each) =>
        h("span", {
          ...colour(each),
          "--share": `${Math.max(percent(each.amounts[index], top), 0)}%`,
        }),
      ),
      h(
        "div.tip",
        line(h("strong", label), totals[index]),
        parts.map((each) => line(swatch(each), each.amounts[index])),
      ),
    );
  }

  const every = Math.ceil(labels.length / (innerWidth < 760 ? MOST_TICKS - 2 : MOST_TICKS + 1));
  const ticked = (index) => (labels.length - 1 - index) % every === Math.min(every - 1, 1);
  const levels = [0n, 1n, 2n, 3n, 4n].map((line) => h("span", round((top * line) / LINES)));
  return h(
    "figure",
    h(
      "div.chart",
      h("div.axis", { "aria-hidden": "true" }, levels),
      h("div.plot", { onkeydown: move }, labels.map(column)),
      h(
        "div.ticks",
        { "aria-hidden": "true" },
        labels.map((text, n) => h("span", ticked(n) && text)),
      ),
    ),
    h("figcaption.legend.row", series.map(swatch)),
  );
}
