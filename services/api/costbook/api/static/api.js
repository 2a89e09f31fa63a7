// The token goes in a header and never in a cookie, so no other site can make a request with it.

const KEY = "costbook.token";

export const session = {
  me: null,
  get token() {
    return localStorage.getItem(KEY);
  },
  get operator() {
    return this.me.role === "admin" && !this.me.tenant;
  },
  signIn: (token) => localStorage.setItem(KEY, token),
  signOut() {
    localStorage.removeItem(KEY);
    location.reload();
  },
};

export class Problem extends Error {
  constructor({ status, detail, faults = [] }) {
    super(detail);
    Object.assign(this, { status, faults });
  }
}

/** A template tag that escapes each name in a path. */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((each) => [name, each]),
  );
  return pairs.length ? `${address}?${new URLSearchParams(pairs)}` : address;
}

async function request(method, address, query, body) {
  const headers = { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" };
  const options = { method, headers, body: JSON.stringify(body) };
  const response = await fetch(withQuery(`v1/${address}`, query), options).catch(() => {
    throw new Problem({ detail: "Costbook cannot be reached." });
  });
  if (response.ok) return response.json();
  if (response.status === 401 && session.me) session.signOut();
  const unexplained = { status: response.status, detail: `The answer was ${response.status}.` };
  throw new Problem(await response.json().catch(() => unexplained));
}

export const get = (address, query) => request("GET", address, query);
export const send = (method, address, body = {}, query) => request(method, address, query, body);
