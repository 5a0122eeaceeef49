// What the dialogs have in common. Each names its conversation, and none outlasts a visit to it.

import { byId, hideProblems } from "./dom.js";

let openings = 0;

export function setUpDialogs() {
  for (const button of document.querySelectorAll("[data-close]")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
}

export function openDialog(name, conversation) {
  const dialog = byId(name);
  const subject = dialog.querySelector(".subject");
  if (subject) subject.textContent = conversation.title || (conversation.id ? "Untitled" : "New conversation");
  openings++;
  hideProblems();
  dialog.showModal();
  return dialog;
}

/** Wait for what a dialog asked for. If another has opened by then, it would be misled: drop it. */
export async function forThisDialog(promise) {
  const opening = openings;
  const answer = await promise;
  return opening === openings ? answer : new Promise(() => {});
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog[open]:not(#sign-in)")) dialog.close();
}
