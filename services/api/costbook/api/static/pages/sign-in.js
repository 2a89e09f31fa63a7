import { session } from "../api.js";
import { h } from "../dom.js";
import { field } from "../parts/form.js";
import { brand } from "../parts/layout.js";

export function signIn(fault) {
  function onsubmit(event) {
    event.preventDefault();
    session.signIn(event.target.elements.token.value.trim());
    location.reload();
  }
  const token = field({ name: "token", label: "Token", type: "password", required: true });
  token.querySelector(".fault").textContent = fault ?? "";
  return h(
    "main.card.sign-in",
    h(
      "form.stack",
      { onsubmit },
      brand(),
      h("h1", "Sign in"),
      token,
      h("button.primary", "Sign in"),
      h("p.muted.small", "Open the link that costbook up printed, or make a token:"),
      h("pre", "costbook tokens create me --role admin"),
    ),
  );
}
