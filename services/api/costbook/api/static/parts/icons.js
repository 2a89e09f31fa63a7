const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  overview: "M4 20V12M10 20V5M16 20v-9M21 20H3",
  threads: "M4 5h16v11H10l-5 4v-4H4z",
  executions: "M7 5l12 7-12 7z",
  budgets: "M4 18a9 9 0 1 1 16 0M12 14l4-5",
  prices: "M4 4h8l9 9-8 8-9-9zM8.5 8.5h.01",
  attention: "M12 4l9 16H3zM12 10v4M12 17h.01",
  audit: "M6 3h12v18H6zM9.5 8h5M9.5 12h5M9.5 16h3",
  theme: "M20 14A8.5 8.5 0 0 1 10 4a8.5 8.5 0 1 0 10 10z",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
