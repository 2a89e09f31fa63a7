import { path, session } from "../api.js";
import { h } from "../dom.js";
import { ask } from "./form.js";
import { banner, button } from "./layout.js";

export function stopButton(scope, tenant, key) {
  const stop = () =>
    ask({
      title: `Stop this ${scope}?`,
      text: "Its calls in flight are aborted, and further ones are refused until the stop is lifted.",
      fields: [{ name: "reason", label: "Reason", hint: "Workers are told it.", wide: true }],
      action: "Stop",
      done: "Stopped.",
      submit: ({ reason }, send) =>
        send("PUT", path`stops/${scope}/${key}`, { reason: reason ?? "" }, { tenant }),
    });
  return session.me.role === "admin" && button("Stop", key, stop, "danger");
}

export function stopBanner({ scope, tenant, key, reason }) {
  const what = `${scope} ${key}${scope === "tenant" ? "" : ` of ${tenant}`}`;
  const lift = () =>
    ask({
      title: "Lift the stop?",
      text: `The ${what} may then make calls again.`,
      action: "Lift",
      done: "The stop is lifted.",
      submit: (_, send) => send("DELETE", path`stops/${scope}/${key}`, {}, { tenant }),
    });
  return banner(
    "red",
    [h("strong", "Stopped. "), `The ${what} may make no calls${reason ? `: ${reason}` : "."}`],
    session.operator && button("Lift the stop", what, lift),
  );
}
