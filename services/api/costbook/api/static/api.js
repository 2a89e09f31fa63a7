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
  constructor({ status, code, detail, faults = [], current, etag }) {
    super(detail);
    Object.assign(this, { status, code, faults, current, etag });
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

async function request(method, address, query, body, more) {
  const headers = {
    Authorization: `Bearer ${session.token}`,
    "Content-Type": "application/json",
    ...more,
  };
  const options = { method, headers, body: JSON.stringify(body) };
  const response = await fetch(withQuery(`v1/${address}`, query), options).catch(() => {
    throw new Problem({ detail: "Costbook cannot be reached." });
  });
  if (response.ok) return response.json();
  if (response.status === 401 && session.me) session.signOut();
  const unexplained = { status: response.status, detail: `The answer was ${response.status}.` };
  const problem = await response.json().catch(() => unexplained);
  throw new Problem({ ...problem, etag: response.headers.get("ETag") });
}

export const get = (address, query) => request("GET", address, query);

/**
 * Gives the `send` of one form. Its requests share a key, so submitting again after a lost answer
 * makes the change once. They name `etag`, until an answer has shown the person a later version.
 */
export function sender(etag) {
  // Unlike randomUUID, this also works on plain HTTP.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const shown = new Map();
  return async function send(method, address, body = {}, query) {
    const setting = withQuery(address, { tenant: query?.tenant });
    const seen = shown.get(setting) ?? etag;
    const headers = { "Idempotency-Key": key, ...(seen && { "If-Match": seen }) };
    try {
      const answer = await request(method, address, query, body, headers);
      if (answer.etag_before) shown.set(setting, answer.etag_before);
      return answer;
    } catch (error) {
      if (error.code === "changed") shown.set(setting, error.etag);
      throw error;
    }
  };
}
