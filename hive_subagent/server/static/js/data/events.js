// The event stream, read with fetch because EventSource cannot send a header.

import { sendRequest, throwUnreachable } from "./api.js";

/** Resolves once the stream is open: every later log entry will be in it. */
export async function openEventStream(signal) {
  const response = await sendRequest("events", { signal });
  return readEntries(response.body.pipeThrough(new TextDecoderStream()).getReader());
}

async function* readEntries(reader) {
  let partialLine = "";
  for (;;) {
    const { done, value } = await reader.read().catch(throwUnreachable);
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
