const relative = new Intl.RelativeTimeFormat("en", { numeric: "always" });
const UNITS = [
  ["day", 864e5],
  ["hour", 36e5],
  ["minute", 6e4],
];
const PERIOD_MS = { minute: 6e4, hour: 36e5, day: 864e5, week: 7 * 864e5 };
const PERIOD_MONTHS = { month: 1, quarter: 3, year: 12 };

export function fromNow(instant) {
  const ahead = new Date(instant) - Date.now();
  const [name, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size) ?? [];
  if (!name) return ahead > 0 ? "in under a minute" : "just now";
  return relative.format(Math.round(ahead / size), name);
}

export const moment = (instant) =>
  new Date(instant).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** As prices are dated: a day in UTC, with the time unless it is midnight. */
export function utc(instant) {
  const [day, time] = new Date(instant).toISOString().slice(0, 16).split("T");
  return time === "00:00" ? day : `${day} ${time} UTC`;
}

/** To within a change of clocks, which is close enough for a forecast. */
export function periodMs(period, end) {
  if (period in PERIOD_MS) return PERIOD_MS[period];
  const after = new Date(end + 864e5); // inside the next month, in any time zone
  const before = new Date(after);
  before.setUTCMonth(before.getUTCMonth() - PERIOD_MONTHS[period]);
  return after - before;
}

export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    signal.addEventListener("abort", done);
  });
}
