// The pieces that pages are laid out with.

import { session, withQuery } from "../api.js";
import { h } from "../dom.js";
import { dollars } from "../money.js";
import { fromNow, moment } from "../time.js";
import { icon } from "./icons.js";

export const brand = () =>
  h("div.brand", h("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 }), "Costbook");

const titled = (tag, title, note, actions) =>
  h(
    "header.row.spread",
    h("div", h(tag, title), note && h("p.muted.small", note)),
    h("div.row", actions),
  );

export const heading = (title, note, ...actions) => titled("h1", title, note, actions);

export const card = ({ title, note, actions }, ...content) =>
  h("section.card", title && titled("h2", title, note, actions), content);

export const empty = (title, text, ...more) =>
  h("div.empty", h("h3", title), text && h("p", text), more);

export const banner = (tone, text, ...actions) =>
  h(`div.banner.row.${tone}`, icon("attention"), h("p", text), h("div.row", actions));

export const pill = (text, tone = "") => h(`span.pill.${tone}`, text);

export const figures = (...items) =>
  h(
    "dl.figures",
    items.map(([name, value, note]) =>
      h("div.card", h("dt", name), h("dd.value", value), h("dd.muted.small", note)),
    ),
  );

export function cost(amount) {
  const text = dollars(amount);
  const aligned = text.startsWith("$0.") && text !== "$0.00" ? text.padEnd(7, "0") : text;
  return h("span", { title: dollars(amount, 12) }, aligned);
}

export const ago = (at) => h("time", { datetime: at, title: moment(at) }, fromNow(at));

export const link = (page, query, text) => h("a", { href: withQuery(`#/${page}`, query) }, text);

/** A counter's key, leading to its own page if it has one. */
export function keyLink(scope, tenant, key) {
  if (scope === "tenant") return link("overview", { tenant: key }, key);
  return ["thread", "execution"].includes(scope)
    ? link(`${scope}s`, { id: key, tenant }, key)
    : key;
}

/** `key` tells it from the same button of another item. */
export const button = (text, key, onclick, kind = "") =>
  h(`button.${kind}`, { type: "button", "data-key": `${text} ${key}`, onclick }, text);

export function go({ name, query }, changes) {
  location.hash = withQuery(`#/${name}`, { ...query, ...changes });
}

/** A setting of the page, kept in its address. The first option is the default. */
export function choice(visit, field, label, options) {
  const given = visit.query[field];
  const value = Object.hasOwn(options, given) ? given : Object.keys(options)[0];
  const buttons = Object.entries(options).map(([option, text]) => {
    const element = button(text, field, () => go(visit, { [field]: option }));
    element.ariaPressed = option === value;
    return element;
  });
  return [value, h("div.choice", { role: "group", "aria-label": label }, buttons)];
}

export function filter(visit, field, label) {
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "data-key": field,
    value: visit.query[field],
    onchange: (event) => go(visit, { [field]: event.target.value.trim() }),
  });
}

export const tenantFilter = (visit) =>
  !session.me.tenant && filter(visit, "tenant", "Filter by tenant");
