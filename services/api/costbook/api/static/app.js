// The frame around the pages, and which page an address names.

import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { attention } from "./pages/attention.js";
import { audit } from "./pages/audit.js";
import { budgets } from "./pages/budgets.js";
import { detail } from "./pages/detail.js";
import { executions, threads } from "./pages/lists.js";
import { overview } from "./pages/overview.js";
import { prices } from "./pages/prices.js";
import { signIn } from "./pages/sign-in.js";
import { icon } from "./parts/icons.js";
import { brand, empty } from "./parts/layout.js";

const PAGES = { overview, threads, executions, budgets, prices, attention, audit };
const THEME = "costbook.theme";
const main = h("main.stack", { tabindex: -1 });
let leaving = new AbortController();

/** The link that `costbook up` prints. A fragment is never sent to a server. */
function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (token) {
    session.signIn(token);
    history.replaceState(null, "", "#/overview");
  }
  return token;
}

function show() {
  const address = new URL(location.hash.replace(/^#\/?/, "/"), location.origin);
  const name = address.pathname.split("/")[1] || "overview";
  const query = Object.fromEntries(address.searchParams);
  leaving.abort();
  leaving = new AbortController();
  document.querySelector("dialog")?.close();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  const page = query.id && ["threads", "executions"].includes(name) ? detail : PAGES[name];
  const visit = { name, query, signal: leaving.signal };
  fill(main, Object.hasOwn(PAGES, name) ? page(visit) : empty("There is no such page"));
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · Costbook`;
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme
    ? root.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.theme = dark ? "light" : "dark"));
}

function shell({ name, role, tenant }) {
  const names = Object.keys(PAGES).filter((page) => !(tenant && page === "prices"));
  const link = (page) =>
    h("a", { href: `#/${page}` }, icon(page), page[0].toUpperCase() + page.slice(1));
  const action = (label, symbol, onclick) =>
    h("button.quiet", { "aria-label": label, title: label, onclick }, icon(symbol));
  const footer = h(
    "footer",
    h(
      "div.who",
      h("p.clip", name),
      h("p.clip.muted.small", tenant ? `${role} of ${tenant}` : role),
    ),
    action("Switch between light and dark", "theme", switchTheme),
    action("Sign out", "leave", session.signOut),
  );
  return h("div.shell", h("aside.side", brand(), h("nav", names.map(link)), footer), main);
}

async function start() {
  const root = document.getElementById("app");
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  takeToken();
  addEventListener("hashchange", () => {
    if (takeToken()) return location.reload();
    if (!session.me) return;
    const within = main.contains(document.activeElement) && document.activeElement.dataset.key;
    show();
    if (within) return;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  if (!session.token) return fill(root, signIn());
  try {
    const me = await get("me");
    if (!["admin", "viewer"].includes(me.role)) {
      return fill(root, signIn("The dashboard needs an admin's or a viewer's token."));
    }
    session.me = me;
  } catch (error) {
    return fill(root, signIn(error.message));
  }
  fill(root, shell(session.me));
  show();
}

start();
