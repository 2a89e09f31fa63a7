import { path, send, session } from "../api.js";
import { h } from "../dom.js";
import { dollars } from "../money.js";
import { ask } from "../parts/form.js";
import { button, card, empty, filter, heading, pill } from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";

const RATES = {
  input_per_1m: "Input",
  output_per_1m: "Output",
  cache_read_per_1m: "Cache read",
  cache_write_per_1m: "Cache write",
};

/** The rates that the form does not show are kept. */
export function editPrice({ name, alias, rates = {}, versions = [] } = {}) {
  const rate = ([field, label]) => ({
    name: field,
    label,
    value: rates[field],
    inputmode: "decimal",
  });
  // Without a date, a price would take the place of every dated version.
  const dated = versions.some((version) => version.effective_from);
  ask({
    title: name ? `Price of ${alias ?? name}` : "New price",
    text: "In dollars for a million tokens. Calls already recorded keep their cost.",
    fields: [
      !name && {
        name: "model",
        label: "Model",
        placeholder: "openai:gpt-4.1",
        required: true,
        wide: true,
      },
      ...Object.entries(RATES).map(rate),
      {
        name: "effective_from",
        label: "From",
        type: "date",
        hint: "Leave it blank to apply it now.",
      },
    ],
    action: "Save",
    done: "The price is saved.",
    submit({ model, effective_from, ...values }) {
      effective_from ??= dated ? new Date().toISOString() : null;
      return send("PUT", path`prices/${alias ?? name ?? model}`, {
        ...rates,
        ...values,
        effective_from,
      });
    },
  });
}

function removePrice({ name, alias }) {
  ask({
    title: `Remove your price of ${alias ?? name}?`,
    text: "The catalogue's then applies, if it has one.",
    action: "Remove",
    done: "The price is removed.",
    submit: () => send("DELETE", path`prices/${alias ?? name}`),
  });
}

export function prices(visit) {
  const rate = ([field, title]) => [
    title,
    ({ rates }) => field in rates && dollars(rates[field], 6),
    "number",
  ];
  const actions = (price) =>
    h(
      "div.row",
      price.versions.length > 0 && button("Remove", price.name, () => removePrice(price), "danger"),
      button("Edit", price.name, () => editPrice(price)),
    );
  const columns = [
    ["Model", ({ name, alias }) => (alias ? `${alias} → ${name}` : name)],
    ...Object.entries(RATES).map(rate),
    ["Source", (price) => (price.versions.length ? pill("yours", "green") : pill(price.source))],
    session.operator && ["", actions],
  ];
  const none = empty(
    "No model matches",
    "A model without a price is counted as unpriced, never as free.",
  );
  const create = session.operator && button("New price", "", () => editPrice(), "primary");
  return [
    heading(
      "Prices",
      "Dollars for a million tokens",
      filter(visit, "search", "Search models"),
      create,
    ),
    card({}, pagedTable(visit.signal, "prices", { search: visit.query.search }, columns, none)),
  ];
}
