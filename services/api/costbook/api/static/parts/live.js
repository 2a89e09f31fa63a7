// Parts of a page that load their own data.

import { fill, h } from "../dom.js";
import { sleep } from "../time.js";
import { banner } from "./layout.js";

const POLL_MS = 5000;
const CHANGED = "costbook-changed";
const withBigInts = (_, value) => (typeof value === "bigint" ? String(value) : value);

export const announceChange = () => dispatchEvent(new Event(CHANGED));
export const onChange = (signal, action) => addEventListener(CHANGED, action, { signal });

/** Shows `render(await load())`: now, after any change made here, and every few seconds. */
export function live(signal, load, render) {
  const element = h("div.stack", { "aria-busy": "true" });
  let shown;
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    try {
      const data = await load();
      // With the minute, so that "3 minutes ago" keeps up.
      const text = JSON.stringify([data, new Date().getMinutes()], withBigInts);
      if (turn !== latest) return;
      if (text !== shown) fill(element, render(data));
      shown = text;
    } catch (error) {
      if (turn === latest) fill(element, banner("red", error.message));
      shown = null;
    }
    element.ariaBusy = null;
  }

  onChange(signal, refresh);
  (async () => {
    while (!signal.aborted) {
      if (!document.hidden || !latest) await refresh();
      await sleep(POLL_MS, signal);
    }
  })();
  return element;
}
