// The colour of a budget: amber at 75%, and red at 100% or once it refuses calls.

import { exact, percent, sum } from "./money.js";

const REFUSING = ["stopped", "exhausted", "blocked", "paused"];

export const refuses = (condition) => REFUSING.includes(condition);

export function usedPercent(state) {
  return exact(state.limit) ? percent(sum([state.spent, state.unsettled]), state.limit) : 100;
}

export function tone({ state, condition }) {
  if (refuses(condition) || usedPercent(state) >= 100) return "red";
  return usedPercent(state) >= 75 ? "amber" : "green";
}
