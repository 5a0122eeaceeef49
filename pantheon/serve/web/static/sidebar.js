// The list of conversations, which is a drawer on a narrow screen.

import { json } from "./api.js";
import { byId, h, showProblem } from "./dom.js";
import { isUnread } from "./unread.js";
import { when } from "./wording.js";

const PAGE = 50;
const POLL_MILLISECONDS = 5000;
const TYPING_MILLISECONDS = 200;
const MARKS = { running: "Running", paused: "Needs approval", failed: "Failed", blocked: "Blocked" };

let wanted = PAGE;
let current = "";
let asked = 0;
let drawn = "";

export const linkTo = (id) => `#${new URLSearchParams({ conversation: id })}`;

export function setUpSidebar() {
  byId("menu").onclick = () => showDrawer(true);
  byId("scrim").onclick = () => showDrawer(false);
  byId("sidebar").onkeydown = ({ key }) => void (key === "Escape" && showDrawer(false));
  byId("sidebar").onclick = ({ target }) => void (target.closest("a, #show-jobs") && showDrawer(false));
  matchMedia("(max-width: 760px)").onchange = () => showDrawer(false);
  byId("older").onclick = showOlder;
  let typing = 0;
  byId("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => ((wanted = PAGE), refreshSidebar()), TYPING_MILLISECONDS);
  };
  setInterval(() => document.hidden || refreshSidebar(), POLL_MILLISECONDS);
}

export async function refreshSidebar(id = current) {
  current = id;
  const turn = ++asked;
  const [conversations, q] = [[], byId("search").value.trim()];
  let total = 1;
  try {
    while (conversations.length < Math.min(wanted, total)) {
      const query = new URLSearchParams({ q, offset: conversations.length, limit: wanted - conversations.length });
      const page = await json("GET", `api/v1/conversations?${query}`);
      conversations.push(...page.conversations);
      total = page.conversations.length ? page.total : conversations.length;
    }
  } catch (error) {
    if (error.status === 401) showProblem(error);
    return; // The old list will do until the next poll.
  }
  if (turn !== asked) return;
  const [older, before] = [byId("older"), byId("conversations").children.length];
  draw(conversations);
  // The person reads on from the first new one, and the button may be about to go.
  if (document.activeElement === older) byId("conversations").children[before]?.firstChild.focus();
  older.hidden = conversations.length >= total;
  byId("no-match").hidden = !q || total > 0;
}

function showOlder() {
  wanted += PAGE;
  refreshSidebar();
}

function draw(conversations) {
  const rows = conversations.map((each) => {
    const { id, title, status, updated } = each;
    const isCurrent = id === current;
    return { id, title, status, time: when(updated), isCurrent, hasNews: !isCurrent && isUnread(each) };
  });
  document.body.classList.toggle("news", rows.some((each) => each.hasNews));
  const now = JSON.stringify(rows);
  if (now === drawn) return;
  drawn = now;
  const list = byId("conversations");
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  list.replaceChildren(...rows.map(row));
  [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}

function row({ id, title, status, time, isCurrent, hasNews }) {
  const mark = MARKS[status] ? h("small", { className: status }, MARKS[status]) : h("small", {}, time);
  const about = [mark, hasNews && h("small", { className: "unread" }, "New job result")];
  const link = { href: linkTo(id), ariaCurrent: isCurrent ? "page" : null };
  return h("li", {}, h("a", link, h("span", { dir: "auto" }, title || "Untitled"), about));
}

function showDrawer(open) {
  if (open === document.body.classList.contains("drawer")) return;
  document.body.classList.toggle("drawer", open);
  byId("main").inert = open;
  byId("menu").ariaExpanded = open;
  byId(open ? "new" : "menu").focus();
}
