// Builds elements. A string is always a text node, so users' text stays text.

/** `name` is a tag with classes: "div.row". Keys are attributes, `on...` handlers or `--variables`. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replaces what is inside, leaving the keyboard's focus and any sideways scrolling in place. */
export function fill(element, ...children) {
  const stops = () => [...element.querySelectorAll("a, button, input, [tabindex]")];
  const scrollers = () => [...element.querySelectorAll(".scroll")];
  const focused = stops().indexOf(document.activeElement);
  const label = document.activeElement?.dataset.key;
  const offsets = scrollers().map((each) => each.scrollLeft);
  element.replaceChildren(...present(children));
  // By key where there is one: the focus must not slip to another item's Approve button.
  const again = label ? stops().find((each) => each.dataset.key === label) : stops()[focused];
  if (focused >= 0) again?.focus({ preventScroll: true });
  scrollers().forEach((each, index) => (each.scrollLeft = offsets[index] ?? 0));
}
