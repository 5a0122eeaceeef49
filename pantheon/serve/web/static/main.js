// Ties the page together: which conversation is open, and what its buttons do.

import { conversationPath, follow, json, request } from "./api.js";
import { ignoreDoubleClicks } from "./clicks.js";
import { focusComposer, setUpComposer, showDraft, showStatus, startEditing } from "./composer.js";
import { askToDelete } from "./deletion.js";
import { showChips, showDetails } from "./details.js";
import { closeDialogs, setUpDialogs } from "./dialogs.js";
import { byId, pause, reporting, showProblem } from "./dom.js";
import { draftOf, moveDraft } from "./drafts.js";
import { jobsOf, showJobs } from "./jobs.js";
import { setUpKeys } from "./keys.js";
import { askForTitle } from "./renaming.js";
import { keepUp, setUpScrolling } from "./scrolling.js";
import { deliver } from "./sending.js";
import { linkTo, refreshSidebar, setUpSidebar } from "./sidebar.js";
import { setUpTheme } from "./theme.js";
import { takeTokenFromAddress } from "./token.js";
import { offAtFirst, refreshSwitches, showToolsets } from "./toolsets.js";
import { showTrace } from "./trace.js";
import { Transcript } from "./transcript.js";
import { markRead } from "./unread.js";

const MILESTONES = [
  ...["caught-up", "run-start", "model-request", "approval-request", "approval-decision"],
  ...["run-end", "notice", "state", "rewind"],
];

/** The open conversation. Its id is "" until the first message creates it. */
let open = null;

function route() {
  takeTokenFromAddress();
  const id = new URLSearchParams(location.hash.slice(1)).get("conversation") ?? "";
  if (id === open?.id) return;
  closeDialogs();
  show(id);
  focusComposer();
}

function show(id) {
  open?.leaving.abort();
  const transcript = new Transcript(id, { resume: (body) => resume(id, body), edit: startEditing });
  open = { id, transcript, title: "", details: null, jobs: 0, live: false, refreshes: 0 };
  open.leaving = new AbortController();
  keepUp();
  byId("transcript").replaceChildren(transcript.element);
  byId("welcome").hidden = Boolean(id);
  for (const each of document.querySelectorAll("[data-needs-conversation]")) each.hidden = !id;
  byId("problem").hidden = byId("offline").hidden = true;
  showDraft(draftOf(id));
  showHeading();
  showChips(open);
  refreshSidebar(id);
  if (id) watch(open);
}

function leave() {
  history.replaceState(null, "", location.pathname);
  route();
}

async function watch({ id, transcript, leaving: { signal } }) {
  const onOffline = (offline) => (byId("offline").hidden = !offline);
  const isIdle = () => transcript.status !== "running";
  try {
    await follow(id, { signal, onEvent, onOffline, isIdle });
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 404) leave();
    showProblem(error);
  }
}

function onEvent(event, eventId) {
  const { transcript } = open;
  transcript.add(event, eventId);
  open.live ||= event.event === "caught-up";
  if (!open.live || !MILESTONES.includes(event.event)) return;
  showHeading();
  refreshDetails();
  if (["caught-up", "run-end"].includes(event.event)) countJobs();
  if (event.event === "run-end") byId("announcer").textContent = event.content;
  if (transcript.status === "paused") offerQuestion();
}

function offerQuestion() {
  const question = open.transcript.element.querySelector(".question");
  if (!question) return;
  byId("announcer").textContent = question.ariaLabel;
  // The group takes the focus and not a button, so that a stray key press approves nothing.
  const isIdle = [document.body, byId("message")].includes(document.activeElement);
  if (isIdle && !byId("message").value) question.focus({ preventScroll: true });
}

/** Show what the server says of the open conversation. Of a burst of calls, the last one counts. */
async function refreshDetails() {
  const [asking, turn] = [open, ++open.refreshes];
  const isLatest = () => asking === open && turn === open.refreshes;
  if (!open.id) return showChips(open);
  await pause(0);
  if (!isLatest()) return;
  const details = await json("GET", conversationPath(open.id)).catch(() => null);
  if (!(details && isLatest())) return;
  Object.assign(open, { details, title: details.title });
  markRead(details);
  open.transcript.showPending(details);
  showHeading();
  showChips(open);
  refreshSwitches(details.disabled_toolsets);
  refreshSidebar();
}

async function countJobs() {
  const asking = open;
  asking.jobs = (await jobsOf(asking.id).catch(() => [])).length;
  showChips(open);
}

function showHeading() {
  const { id, title, transcript: { status } } = open;
  byId("title").textContent = title || (id ? "" : "New conversation");
  document.title = `${status === "paused" ? "● " : ""}${title ? `${title} · ` : ""}Pantheon`;
  showStatus(status);
}

async function send(draft) {
  const from = open;
  const id = await deliver(draft, from.transcript.status === "running");
  if (!from.id) offAtFirst.set([]);
  if (open !== from) return;
  keepUp();
  if (from.id) return;
  moveDraft(draft, id);
  history.pushState(null, "", linkTo(id));
  show(id);
}

async function resume(id, body) {
  keepUp();
  focusComposer();
  return reporting(() => request("POST", `${conversationPath(id)}/resume`, body));
}

setUpTheme();
setUpDialogs();
setUpSidebar();
setUpScrolling();
setUpKeys();
ignoreDoubleClicks();
setUpComposer({ send, stop: () => request("POST", `${conversationPath(open.id)}/stop`) });
byId("show-toolsets").onclick = () => showToolsets(open, refreshDetails);
byId("show-details").onclick = () => showDetails(open);
byId("show-trace").onclick = () => showTrace(open);
byId("show-jobs").onclick = () => showJobs(countJobs);
byId("ask-title").onclick = () => askForTitle(open, refreshDetails);
byId("ask-delete").onclick = () => askToDelete(open, (id) => id === open.id && leave());
addEventListener("hashchange", route);
addEventListener("storage", () => open.id || (refreshDetails(), refreshSwitches(offAtFirst.get())));
route();
reporting(async () => {
  const { name, model } = await json("GET", "api/v1/agent");
  byId("agent").textContent = name;
  byId("model").textContent = byId("model").title = model ?? "";
});
