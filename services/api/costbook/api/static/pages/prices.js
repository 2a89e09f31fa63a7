import { get, session } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../money.js";
import { banner, button, card, empty, filter, heading, pill } from "../parts/layout.js";
import { live } from "../parts/live.js";
import { MAIN_RATES, editDiscount, editPrice, hasBegun, remove } from "../parts/price-forms.js";
import { rate } from "../parts/price-review.js";
import { pagedTable } from "../parts/table.js";
import { utc } from "../time.js";

export function prices(visit) {
  const create = session.operator && [
    button("New discount", "", () => editDiscount()),
    button("New price", "", () => editPrice(), "primary"),
  ];
  const noDiscount = h("p.muted", "None. A discount takes a percentage off a provider or a model.");
  const noPrice = empty(
    "No model matches",
    "A model without a price is counted as unpriced, never as free.",
  );
  const query = { search: visit.query.search };
  return [
    heading("Prices", "What calls cost", filter(visit, "search", "Search models"), create),
    live(visit.signal, () => get("catalogue"), catalogueAge),
    card(
      { title: "Discounts" },
      pagedTable(visit.signal, "discounts", {}, discountColumns(), noDiscount),
    ),
    card(
      { title: "Rates", note: "Dollars for a million tokens, before any discount" },
      pagedTable(visit.signal, "prices", query, priceColumns(), noPrice),
    ),
  ];
}

export function catalogueAge({ source, as_of, days, old }) {
  const age = as_of ? `from ${as_of}, ${counted(days, "day")} old` : "of unknown age";
  const text = `The ${source} price catalogue is ${age}.`;
  const advice = [" Its prices may be out of date: ", h("code", "costbook prices refresh")];
  return old ? banner("amber", [text, advice]) : h("p.muted.small", text);
}

const actions = (noun, name, entry, edit) =>
  h(
    "div.row",
    entry.versions.length > 0 &&
      button("Remove", `${noun} ${name}`, () => remove(noun, name, entry), "danger"),
    button("Edit", `${noun} ${name}`, () => edit(entry)),
  );

const dated = ({ percent_off, effective_from }) =>
  effective_from ? `${percent_off}% from ${utc(effective_from)}` : `${percent_off}%`;

const discountColumns = () => [
  ["On", (each) => each.name],
  ["Off now", (each) => (each.percent_off ? `${each.percent_off}%` : "not begun"), "number"],
  ["Versions", (each) => each.versions.map(dated).join(", then "), "prose"],
  session.operator && ["", (each) => actions("discount", each.name, each, editDiscount)],
];

function notes({ source, versions, percent_off }) {
  const next = versions.find((version) => !hasBegun(version));
  const pills = [
    versions.length ? pill("yours", "green") : pill(source),
    percent_off !== "0" && pill(`${percent_off}% off`, "green"),
    next && pill(`changes ${utc(next.effective_from)}`, "amber"),
  ];
  return pills.filter(Boolean).map((each) => [each, " "]);
}

const priceColumns = () => [
  ["Model", ({ name, alias }) => (alias ? `${alias} → ${name}` : name), "wrap"],
  ...Object.entries(MAIN_RATES).map(([field, title]) => [
    title,
    ({ rates }) => rate(rates[field]),
    "number",
  ]),
  ["Source", notes, "wrap"],
  session.operator && ["", (each) => actions("price", each.alias ?? each.name, each, editPrice)],
];
