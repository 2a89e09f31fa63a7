// Forms in a dialog, with each of the server's faults beside its field.

import { fill, h } from "../dom.js";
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
 * `submit` gets the values, with null for a blank. A `review` gets them first, and gives the
 * `content` to show and the `action` that confirms it. Only what was reviewed is submitted.
 */
export function ask({ title, text, fields = [], action = "Review", done, review, submit }) {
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

  function showReview(result, values) {
    reviewed = result.action && JSON.stringify(values);
    confirm.textContent = result.action ?? action;
    fill(outcome, result.content);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim() || null]);
    const values = Object.fromEntries(entries);
    confirm.disabled = true;
    clearFaults(form);
    try {
      if (review && reviewed !== JSON.stringify(values)) {
        showReview(await review(values), values);
        confirm.disabled = false;
        confirm.focus({ preventScroll: true });
        return outcome.scrollIntoView();
      }
      await submit(values);
      dialog.close();
      toast(done);
      announceChange();
    } catch (error) {
      confirm.disabled = false;
      showFaults(form, general, error);
    }
  }
}

function clearFaults(form) {
  for (const each of form.querySelectorAll(".fault")) each.textContent = "";
  for (const control of form.elements) control.ariaInvalid = null;
}

function showFaults(form, general, error) {
  if (!error.faults?.length) general.textContent = error.message;
  for (const { place, message } of error.faults ?? []) {
    const control = form.elements.namedItem(place.split(".")[0]);
    const beside = control?.nextElementSibling ?? general;
    if (control) control.ariaInvalid = "true";
    beside.append(control ? `${message}\n` : `${place}: ${message}\n`);
  }
  (form.querySelector("[aria-invalid]") ?? form.querySelector(".primary")).focus();
}
