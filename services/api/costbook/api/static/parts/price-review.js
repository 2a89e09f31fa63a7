// What a change to a price or a discount would come to, as the API's dry run tells it.

import { h } from "../dom.js";
import { dollars } from "../money.js";
import { utc } from "../time.js";
import { banner, pill } from "./layout.js";
import { table } from "./table.js";

const TONES = { kept: "", changed: "amber", added: "green", dropped: "red" };

/** With every digit, so that a tiny rate does not show as free. */
export const rate = (usd) => usd != null && dollars(usd, 12);

export function priceReview({ previews: [preview], warnings }) {
  if (!preview) return h("p", "Nothing would change.");
  const rates = [
    ["Rate", (each) => each.rate, "wrap"],
    ["Before", (each) => rate(each.before), "number"],
    ["After", (each) => rate(each.after), "number"],
    ["Change", (each) => pill(each.change, TONES[each.change])],
  ];
  const samples = [
    [`A call to ${preview.model}`, (each) => each.call, "wrap"],
    ["Before", (each) => rate(each.before_usd) || "unpriced", "number"],
    ["After", (each) => rate(each.after_usd) || "unpriced", "number"],
  ];
  return [
    warnings.map((warning) => banner("amber", warning)),
    h("p", span(preview)),
    preview.samples.length > 0 && table(samples, preview.samples),
    preview.rates.length > 0 && table(rates, preview.rates),
  ];
}

function span({ effective_from, until }) {
  const from = effective_from ? `from ${utc(effective_from)}` : "of any date";
  return `For calls ${from}${until ? `, until the version of ${utc(until)} takes over` : ""}.`;
}
