import { path, session } from "../api.js";
import { h } from "../dom.js";
import { exact, measured, unit } from "../money.js";
import { ask } from "./form.js";
import { banner, button, keyLink } from "./layout.js";

export function approvalBanner(approval) {
  const { id, state, tenant } = approval;
  const amount = (value) => measured(state.measure, value) + unit(state.measure);
  const needs = exact(approval.needed)
    ? `, and its next call needs up to ${amount(approval.needed)}`
    : "";
  const why = `used ${amount(state.spent)} of ${amount(state.limit)} in the budget “${state.budget}”${needs}.`;
  const text = `The ${state.scope} ${state.key} had ${why}`;
  const approve = () =>
    ask({
      title: "Approve more",
      text,
      fields: [
        {
          name: state.measure,
          label: state.measure === "usd" ? "Dollars to add" : `More ${state.measure}`,
          hint: session.operator
            ? "Leave it blank to grant the limit over again."
            : `You may grant up to ${measured("usd", approval.self_approve_usd)}.`,
          inputmode: "decimal",
        },
      ],
      action: "Approve",
      done: ({ granted, decided_by, too_little }) =>
        `Approved for ${amount(granted)}, by ${decided_by}.` +
        (too_little ? " That is too little for the next call, so it will pause again." : ""),
      submit: (values, send) =>
        send("POST", path`approvals/${id}/approve`, { amount: values[state.measure] }),
    });
  const reject = () =>
    ask({
      title: "Reject",
      text: `${text} The limit will stand, and the paused calls will be refused.`,
      action: "Reject",
      done: ({ decided_by }) => `Rejected by ${decided_by}.`,
      submit: (_, send) => send("POST", path`approvals/${id}/reject`),
    });
  const key = keyLink(state.scope, tenant, state.key);
  const within = state.tenant && state.scope !== "tenant" ? ` of ${tenant}` : "";
  return banner(
    "amber",
    [h("strong", "Paused. "), `The ${state.scope} `, key, `${within} had ${why}`],
    session.me.role === "admin" && [
      button("Reject", id, reject),
      button("Approve", id, approve, "primary"),
    ],
  );
}
