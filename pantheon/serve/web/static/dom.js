// Building elements. Strings always become text nodes: nothing in this app parses HTML.

const SVG = "http://www.w3.org/2000/svg";
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export const byId = (id) => document.getElementById(id);

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  const use = svg.appendChild(document.createElementNS(SVG, "use"));
  use.setAttribute("href", `static/icons.svg#${name}`);
  svg.setAttribute("aria-hidden", "true");
  return svg;
}

export function picture({ media_type, data }, alt) {
  if (!PICTURES.includes(media_type)) return h("small", {}, `A picture of type ${media_type}`);
  return h("img", { className: "picture", src: `data:${media_type};base64,${data}`, alt });
}

export function folded(label, text) {
  const body = h("div", { className: "plain", dir: "auto" }, text);
  return h("details", { className: "folded" }, h("summary", {}, icon("open"), label), body);
}

export function copyButton(text) {
  // Browsers give the clipboard only to pages on loopback or HTTPS.
  if (!navigator.clipboard) return null;
  const button = h("button", { className: "quiet icon copy", ariaLabel: "Copy" }, icon("copy"));
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1200);
  };
  return button;
}

/** Show an error in the open dialog, or else above the message box. */
export function showProblem({ message }) {
  const banner = document.querySelector("dialog[open] [role=alert]") ?? byId("problem");
  Object.assign(banner, { textContent: message, hidden: false });
}

export function hideProblems() {
  for (const each of document.querySelectorAll("[role=alert]")) each.hidden = true;
}

/** Run `work`, show its failure, and return whether it succeeded. */
export async function reporting(work) {
  hideProblems();
  try {
    await work();
    return true;
  } catch (error) {
    showProblem(error);
    return false;
  }
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
