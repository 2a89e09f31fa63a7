import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { banner, button } from "./layout.js";
import { onChange } from "./live.js";

const PAGE = 50;

/** A column is [title, cell of an item, class]. */
export function table(columns, items) {
  const shown = columns.filter(Boolean);
  const head = shown.map(([title, , kind = ""]) =>
    h(`th.${kind}`, { scope: "col" }, title || h("span.unseen", "Actions")),
  );
  const row = (item) =>
    h(
      "tr",
      shown.map(([, cell, kind = ""]) => h(`td.${kind}`, cell(item))),
    );
  const whole = h("table", h("thead", h("tr", head)), h("tbody", items.map(row)));
  return h("div.scroll", { tabindex: 0 }, whole);
}

/** A list of the API's, a page at a time. Its `refresh` leaves alone someone who has read on. */
export function pagedTable(signal, address, query, columns, whenEmpty) {
  const element = h("div", { "aria-busy": "true" });
  let items = [];
  let latest = 0;

  async function load(cursor) {
    const turn = ++latest;
    try {
      const page = await get(address, { ...query, cursor, limit: PAGE });
      if (turn !== latest) return;
      items = cursor ? [...items, ...page.items] : page.items;
      const more = page.next && button("Show more", address, () => load(page.next), "more");
      fill(element, items.length ? table(columns, items) : whenEmpty, more);
    } catch (error) {
      fill(element, banner("red", error.message));
    }
    element.ariaBusy = null;
  }

  element.refresh = () => items.length <= PAGE && load();
  onChange(signal, () => load());
  load();
  return element;
}
