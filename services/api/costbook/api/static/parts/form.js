// Forms in a dialog, with each of the server's faults beside its field.

import { sender } from "../api.js";
import { fill, h } from "../dom.js";
import { difference } from "./difference.js";
import { announceChange } from "./live.js";

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 5000);
}

export function field({ name, label, value, hint, options, lines, wide, ...attributes }) {
  const id = `field-${name}`;
  const shared = { id, name, "aria-describedby": `${id}-fault ${id}-hint`, ...attributes };
  const choices = Object.entries(options ?? {}).map(([value, text]) =>
    h("option", { value }, text),
  );
  const control = options
    ? h("select", shared, choices)
    : h(lines ? "textarea" : "input", { autocomplete: "off", rows: lines, ...shared });
  if (value != null) control.value = value;
  return h(
    `div.field.${wide ? "wide" : ""}`,
    h("label", { for: id }, label),
    control,
    h("p.fault", { id: `${id}-fault` }),
    hint && h("p.muted.small", { id: `${id}-hint` }, hint),
  );
}

/**
 * `submit` gets the values, with null for a blank, the form's `send`, and the values that were
 * changed. A `review` gets the first two before that, and gives the `content` to show and the
 * `action` that confirms it. Only what was reviewed is submitted. `done` is a text, or makes one
 * from the answer. An edit has `seen`: the `etag` and the `value` of the setting as it was read.
 */
export function ask({ title, text, fields = [], action = "Review", seen, done, review, submit }) {
  const send = sender(seen?.etag);
  const general = h("p.fault", { role: "alert" });
  const outcome = h("div.stack", { role: "status" });
  const confirm = h("button.primary", action);
  let reviewed;
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h(
    "form.stack",
    { onsubmit, oninput: () => showReview({}) },
    h("h2", title),
    text && h("div.muted", text),
    h("div.fields", fields.filter(Boolean).map(field)),
    general,
    outcome,
    h("footer.row", cancel, confirm),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  const opening = valuesOf(form);

  function showReview(result, values) {
    reviewed = result.action && JSON.stringify(values);
    confirm.textContent = result.action ?? action;
    fill(outcome, result.content);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const values = valuesOf(form);
    const changed = Object.entries(values).filter(([name, value]) => value !== opening[name]);
    confirm.disabled = true;
    clearFaults(form);
    try {
      if (review && reviewed !== JSON.stringify(values)) {
        showReview(await review(values, send), values);
        confirm.disabled = false;
        confirm.focus({ preventScroll: true });
        return outcome.scrollIntoView();
      }
      const answer = await submit(values, send, Object.fromEntries(changed));
      dialog.close();
      toast(typeof done === "function" ? done(answer) : done);
      announceChange();
    } catch (error) {
      confirm.disabled = false;
      if (error.code === "changed") showReview({});
      // Someone else got there first, so the page behind the form is out of date too.
      if ([404, 409, 412].includes(error.status)) announceChange();
      showFaults(form, general, error, explained(error, seen, confirm.textContent));
    }
  }
}

function valuesOf(form) {
  const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim() || null]);
  return Object.fromEntries(entries);
}

function explained({ code, message, current }, seen, action) {
  const sentence = message.replace(/^[a-z]/, (letter) => letter.toUpperCase());
  if (code === "conflict") return `${sentence}.`;
  if (code === "key_reused") {
    return "Your first attempt went through, though its answer was lost. Close this to see it.";
  }
  if (code !== "changed") return message;
  const what = current && seen?.value && difference({ before: seen.value, after: current });
  return `${sentence}${what ? ` (${what})` : ""}. Press ${action} again to go ahead all the same.`;
}

function clearFaults(form) {
  for (const each of form.querySelectorAll(".fault")) each.textContent = "";
  for (const control of form.elements) control.ariaInvalid = null;
}

function showFaults(form, general, error, text) {
  if (!error.faults?.length) general.textContent = text;
  for (const { place, message } of error.faults ?? []) {
    const control = form.elements.namedItem(place.split(".")[0]);
    const beside = control?.nextElementSibling ?? general;
    if (control) control.ariaInvalid = "true";
    beside.append(control ? `${message}\n` : `${place}: ${message}\n`);
  }
  (form.querySelector("[aria-invalid]") ?? form.querySelector(".primary")).focus();
}
