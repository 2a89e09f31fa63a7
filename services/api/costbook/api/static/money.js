// Amounts are BigInts of 1e-12, so that no total is ever a float.

export const ONE = 10n ** 12n;

export function exact(text) {
  if (typeof text === "bigint") return text;
  const [whole, fraction = ""] = String(text ?? 0).split(".");
  return BigInt(whole + fraction.padEnd(12, "0").slice(0, 12));
}

export const sum = (amounts) => amounts.reduce((total, each) => total + exact(each), 0n);

/** For the size of a bar, never for an amount. */
export function percent(part, whole) {
  return exact(whole) > 0n ? Number((exact(part) * 10000n) / exact(whole)) / 100 : 0;
}

/** Cents from a dollar up; below that, enough digits that nothing paid for shows as free. */
export function dollars(amount, places) {
  const units = exact(amount);
  const size = units < 0n ? -units : units;
  places ??= size >= ONE ? 2 : Math.min(12, Math.max(4, 14 - String(size).length));
  const step = 10n ** BigInt(12 - places);
  const rounded = ((size + step / 2n) / step) * step;
  const fraction = String(rounded % ONE)
    .padStart(12, "0")
    .replace(/0+$/, "")
    .padEnd(2, "0");
  return `${units < 0n ? "-" : ""}$${(rounded / ONE).toLocaleString("en-US")}.${fraction}`;
}

export const round = (amount) => dollars(amount, 12).replace(/\.00$/, "");
export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const compact = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumFractionDigits: 1,
}).format;

/** In a budget's own unit. */
export function measured(measure, amount) {
  if (measure === "usd") return dollars(amount).replace(/\.00$/, "");
  return count(exact(amount) / ONE);
}

export const unit = (measure) => ({ usd: "", in_flight: " open calls" })[measure] ?? ` ${measure}`;
