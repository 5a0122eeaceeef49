// Requests to the server, and its stream of events.

import { pause } from "./dom.js";
import { authorization, signIn, token } from "./token.js";

const RETRY_MILLISECONDS = 1000;
const SIGNED_OUT = "You are signed out. Sign in to this site again, and reload this page.";

export const conversationPath = (id) => `api/v1/conversations/${encodeURIComponent(id)}`;

export async function request(method, path, data, signal) {
  const body = data && JSON.stringify(data, (_, value) => value?.toWellFormed?.() ?? value);
  for (;;) {
    const sent = token();
    const headers = { ...authorization(sent), "Content-Type": "application/json" };
    const response = await fetch(path, { method, headers, body, signal, redirect: "manual" }).catch((cause) => {
      throw new Error("The server cannot be reached. Is it still running?", { cause });
    });
    if (response.ok) return response;
    if (isSignedOutOfSite(response)) throw Object.assign(new Error(SIGNED_OUT), { status: 401 });
    if (response.status !== 401) throw await refusal(response);
    if (sent === token()) await signIn();
  }
}

export const json = async (...given) => JSON.parse(await (await request(...given)).text(), keepLongNumbers);

/** Pass on each event of a conversation once, reconnecting as needed, until `signal` aborts. */
export async function follow(id, { signal, onEvent, onOffline, isIdle }) {
  let after = "0";
  while (!signal.aborted) {
    await whenVisible();
    // A browser allows six connections to a server, so an idle tab out of sight gives its up.
    const hidden = new AbortController();
    const either = AbortSignal.any([signal, hidden.signal]);
    const release = () => document.hidden && isIdle() && hidden.abort();
    document.addEventListener("visibilitychange", release, { signal: either });
    try {
      const path = `${conversationPath(id)}/events?after=${after}`;
      const response = await request("GET", path, undefined, either);
      onOffline(false);
      for await (const frame of frames(response.body)) {
        if (signal.aborted) return;
        if (frame.id) after = frame.id;
        try {
          onEvent(JSON.parse(frame.data, keepLongNumbers), frame.id);
        } catch (error) {
          reportError(error); // A fault of this page's must not pass for a lost connection.
        }
        release();
      }
    } catch (error) {
      if (error.status < 500 && error.status !== 429) throw error;
      if (either.aborted) continue;
      onOffline(true);
    } finally {
      hidden.abort();
    }
    await pause(RETRY_MILLISECONDS);
  }
}

/** A site that mounts the app has its own sign-in: it asks for no token, or redirects to a form. */
function isSignedOutOfSite({ type, status, headers }) {
  return type === "opaqueredirect" || (status === 401 && headers.get("WWW-Authenticate") !== "Bearer");
}

async function refusal(response) {
  const { status } = response;
  const { error } = await response.json().catch(() => ({}));
  return Object.assign(new Error(error ?? `The server answered ${status}.`), { status });
}

/** Yield each whole `data:` line with the `id:` before it. */
async function* frames(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let id = null;
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const pieces = chunk.value.split("\n");
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop();
    for (const line of pieces) {
      if (line.startsWith("id: ")) id = line.slice(4);
      if (line.startsWith("data: ")) yield { id, data: line.slice(6) };
    }
  }
}

/** Whoever approves a call with a 64-bit id must see that id, and not a rounded one. */
function keepLongNumbers(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context ? JSON.rawJSON(context.source) : value;
}

async function whenVisible() {
  while (document.hidden) {
    await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
  }
}
