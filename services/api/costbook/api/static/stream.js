// Follows server-sent events with fetch, because EventSource cannot send a token in a header.

import { sleep } from "./time.js";

const SILENCE_MS = 40_000; // the server says something every 15 s

/** `onState` is told "live", "reconnecting", or "refused", which is the end. */
export async function follow(url, token, signal, onEvent, onState) {
  while (!signal.aborted) {
    // A browser has only six connections to a server, so a hidden tab gives its own back.
    if (!document.hidden) {
      const refused = await attempt(url, token, signal, onEvent, onState);
      if (signal.aborted) return;
      onState(refused ? "refused" : "reconnecting");
      if (refused) return;
    }
    await sleep(500 + Math.random() * 1500, signal);
  }
}

async function attempt(url, token, outer, onEvent, onState) {
  const own = new AbortController();
  const signal = AbortSignal.any([outer, own.signal]);
  const end = () => own.abort();
  let watchdog = setTimeout(end, SILENCE_MS);
  document.addEventListener("visibilitychange", end, { signal });
  try {
    const response = await fetch(url, { headers: { Authorization: `Bearer ${token}` }, signal });
    if (!response.ok) return response.status < 500 && response.status !== 429;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let pending = "";
    for (let piece; !(piece = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, SILENCE_MS);
      const blocks = (pending + piece.value).split("\n\n");
      pending = blocks.pop();
      for (const block of blocks) {
        const [, name, data] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? [];
        if (name) {
          onState("live");
          onEvent(name, JSON.parse(data));
        }
      }
    }
  } catch (error) {
    if (!["AbortError", "TypeError"].includes(error.name)) reportError(error);
  } finally {
    clearTimeout(watchdog);
    end();
  }
  return false;
}
