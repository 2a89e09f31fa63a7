// How one version of a setting differs from another, in a line.

const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? "(unset)"));

export function difference({ before, after }) {
  if (!after || typeof after !== "object") return after && text(after);
  const names = Object.keys({ ...before, ...after }).filter(
    (name) => !/^(name|created_\w+)$/.test(name),
  );
  return names
    .filter((name) => text(before?.[name]) !== text(after[name]))
    .map((name) => `${name}: ${before ? `${text(before[name])} → ` : ""}${text(after[name])}`)
    .join(", ");
}
