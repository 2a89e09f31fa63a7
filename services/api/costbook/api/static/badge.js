// <costbook-badge thread="..." token="...">: a thread's live cost, for a page on any origin.

import { styles } from "./badge-styles.js";
import { fill, h } from "./dom.js";
import { count, counted, dollars, exact, measured, unit } from "./money.js";
import { follow } from "./stream.js";
import { refuses, tone, usedPercent } from "./tone.js";

const API = new URL("../v1/threads/", import.meta.url);
const MARGIN = 8;

class Badge extends HTMLElement {
  static observedAttributes = ["thread", "token"];
  #panel = h("div.panel", {
    popover: "",
    part: "panel",
    role: "group",
    "aria-label": "Cost breakdown",
  });
  #button = h("button", { type: "button", part: "badge" });
  #following;

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [styles];
    root.append(this.#button, this.#panel);
    this.#button.popoverTargetElement = this.#panel;
    this.#panel.addEventListener("beforetoggle", () => this.#place());
  }

  connectedCallback() {
    this.#follow();
  }

  disconnectedCallback() {
    this.#following?.abort();
  }

  attributeChangedCallback() {
    if (this.#following && this.isConnected) this.#follow();
  }

  #follow() {
    this.#following?.abort();
    this.#following = new AbortController();
    this.#button.className = "";
    fill(this.#button, "…");
    fill(this.#panel, "No figures yet.");
    const [thread, token] = ["thread", "token"].map((name) => this.getAttribute(name));
    if (!thread || !token) return;
    const onEvent = (name, detail) => {
      if (name === "cost") this.#show(detail);
      this.dispatchEvent(new CustomEvent(`costbook-${name}`, { detail, bubbles: true }));
    };
    const onState = (state) => {
      this.#button.dataset.state = state;
      this.#button.title = state === "live" ? "Cost of this conversation" : "Not up to date";
      if (state === "refused")
        this.dispatchEvent(new CustomEvent("costbook-expired", { bubbles: true }));
    };
    const url = `${API}${encodeURIComponent(thread)}/stream`;
    follow(url, token, this.#following.signal, onEvent, onState);
  }

  #tone({ total, budgets, condition }) {
    const tones = budgets.map(tone);
    const passed = (name) => {
      const amount = this.getAttribute(`${name}-usd`) ?? "";
      return /^\d*\.?\d+$/.test(amount) && exact(total.cost_usd) >= exact(amount);
    };
    if (refuses(condition)) return "red";
    return ["red", "amber"].find((name) => tones.includes(name) || passed(name)) ?? "green";
  }

  #show(summary) {
    const { total, by, budgets, condition } = summary;
    const about = exact(total.estimated_usd) ? "~" : "";
    const amount = `${about}${dollars(total.cost_usd)}${total.unpriced_calls ? "+" : ""}`;
    const line = (name, value) => h("p", h("span", name), h("span", value));
    const parts = (name) =>
      by[name].some((part) => part.name) &&
      h(
        "section",
        h("h2", `By ${name}`),
        by[name].slice(0, 5).map((part) => line(part.name ?? "Other", dollars(part.cost_usd))),
      );
    const budget = ({ state, condition }) =>
      h(
        `section.${tone({ state, condition })}`,
        line(
          state.scope === "thread" ? "Limit of this conversation" : "Limit of this run",
          measured(state.measure, state.limit) + unit(state.measure),
        ),
        h("div.bar", h("div", { "--share": `${Math.min(usedPercent(state), 100)}%` })),
      );
    const tokens = count(total.input_tokens + total.output_tokens);
    this.#button.className = this.#tone(summary);
    fill(this.#button, amount, refuses(condition) && ` · ${condition}`);
    fill(
      this.#panel,
      h("h1", amount),
      h("small", `${counted(total.calls, "call")} · ${tokens} tokens`),
      about && h("small", `${dollars(total.estimated_usd)} of this is an estimate.`),
      total.unpriced_calls > 0 &&
        h("small", `The cost of ${counted(total.unpriced_calls, "call")} is not known.`),
      budgets.map(budget),
      parts("model"),
      parts("phase"),
    );
  }

  /** Towards the middle of the window, wherever the badge is. */
  #place() {
    const { top, bottom, left } = this.#button.getBoundingClientRect();
    const below = top < innerHeight / 2;
    Object.assign(this.#panel.style, {
      top: below ? `${bottom + MARGIN}px` : "auto",
      bottom: below ? "auto" : `${innerHeight - top + MARGIN}px`,
      left: `clamp(${MARGIN}px, ${left}px, 100vw - var(--width) - ${3 * MARGIN}px)`,
    });
  }
}

if (!customElements.get("costbook-badge")) customElements.define("costbook-badge", Badge);
