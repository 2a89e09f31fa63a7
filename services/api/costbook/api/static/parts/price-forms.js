// Changing prices and discounts. Each change is shown whole before it is made.

import { path } from "../api.js";
import { utc } from "../time.js";
import { ask } from "./form.js";
import { banner } from "./layout.js";
import { priceReview } from "./price-review.js";

export const MAIN_RATES = {
  input_per_1m: "Input",
  output_per_1m: "Output",
  cache_read_per_1m: "Cache read",
  cache_write_per_1m: "Cache write",
};

const nameField = (label, placeholder) => ({
  name: "name",
  label,
  placeholder,
  required: true,
  wide: true,
});

const fromField = (value) => ({
  name: "effective_from",
  label: "From",
  type: "date",
  value,
  hint: "In UTC. If it is blank, the review shows from when it applies.",
});

/** `request` turns the form's values into the address and body of a PUT. */
function askToSet({ noun, isNew, etag, request, ...form }) {
  async function review(values, send) {
    const answer = await send("PUT", ...request(values), { dry_run: true });
    const [change] = answer.differences;
    const taken = isNew && change?.before;
    const content = [
      taken && banner("red", `You already have a ${noun} for ${change.name[0]}. This changes it.`),
      priceReview(answer),
    ];
    return { content, action: change && (taken ? "Change it" : "Save") };
  }
  const submit = (values, send) => send("PUT", ...request(values));
  ask({ ...form, seen: { etag }, review, submit, done: `The ${noun} is saved.` });
}

/** The argument is a price as the API lists it, a name alone, or nothing for a new one. */
export function editPrice({ name, alias, rates = {}, versions = [], etag } = {}) {
  const own = alias ?? name;
  const scheduled = versions.some(hasBegun) ? null : versions[0];
  const scheduledDay = scheduled?.effective_from.slice(0, 10);
  const current = scheduled ?? versions.findLast(hasBegun) ?? {};
  // An alias's rates are its target's. Sending them back would make a copy that never follows it.
  const shown = current.alias ? {} : (scheduled ?? rates);
  const others = Object.keys(shown).filter((field) => field.includes("_per_"));
  const rateFields = [...new Set([...Object.keys(MAIN_RATES), ...others])].map((field) => ({
    name: field,
    label: MAIN_RATES[field] ?? field,
    value: shown[field],
    placeholder: current.alias && rates[field],
    inputmode: "decimal",
  }));

  function request({ name = own, alias, effective_from, ...typed }) {
    // A blank drops a rate that was shown. Beside an alias, a rate that was left is not meant.
    const meant = Object.entries(typed).filter(([field, value]) =>
      alias ? value && value !== shown[field] : value || shown[field],
    );
    if (effective_from === scheduledDay) effective_from = scheduled.effective_from;
    return [path`prices/${name}`, { ...Object.fromEntries(meant), alias, effective_from }];
  }

  askToSet({
    noun: "price",
    etag,
    isNew: !own,
    title: own ? `Price of ${own}` : "New price",
    text: "In dollars for a million tokens, before any discount. Recorded calls keep their cost.",
    fields: [
      !own && nameField("Model", "openai:gpt-4.1"),
      ...rateFields,
      {
        name: "alias",
        label: "Or the same as",
        value: current.alias,
        hint: "Another model, whose price this one follows.",
      },
      fromField(scheduledDay),
    ],
    request,
  });
}

export function editDiscount({ name: own, percent_off, etag } = {}) {
  askToSet({
    noun: "discount",
    etag,
    isNew: !own,
    title: own ? `Discount on ${own}` : "New discount",
    text: "It comes off every rate, tier and fee. Recorded calls keep their cost.",
    fields: [
      !own && nameField("Provider or model", "anthropic"),
      {
        name: "percent_off",
        label: "Percent off",
        value: percent_off,
        hint: "0 ends the discount.",
        inputmode: "decimal",
        required: true,
      },
      fromField(),
    ],
    request: ({ name = own, ...body }) => [path`discounts/${name}`, body],
  });
}

export const hasBegun = ({ effective_from }) =>
  !effective_from || new Date(effective_from) <= Date.now();

/** `noun` is "price" or "discount". With several versions, the person says which to remove. */
export function remove(noun, name, { versions, etag }) {
  const starts = versions.map((each) => each.effective_from).filter(Boolean);
  const choices = starts.toReversed().map((start) => [start, `Only the one from ${utc(start)}`]);
  const options = { ...Object.fromEntries(choices), "": `All ${versions.length} versions` };
  const outcome =
    noun === "price"
      ? "An earlier version then applies, or else the catalogue's, if it has one."
      : "It will be as if it had never been. To end it instead, set it to 0.";
  ask({
    title: `Remove your ${noun} for ${name}?`,
    text: outcome,
    fields: [
      versions.length > 1 && { name: "effective_from", label: "Version", options, wide: true },
    ],
    action: "Remove",
    done: `The ${noun} is removed.`,
    seen: { etag },
    submit: (query, send) => send("DELETE", path`${noun}s/${name}`, {}, query),
  });
}
