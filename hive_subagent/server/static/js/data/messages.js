// Sends prompts. A retry after a lost response takes effect only once.

import { withIdempotencyKey } from "../forms/drafts.js";
import { sendJson } from "./api.js";

export const CONTINUE_ROUTE = "subagents/{name}/continue";

/** POST `body` to `path`. `scopeId` identifies the request among those that may be retried. */
export const postOnce = (scopeId, path, body) =>
  withIdempotencyKey(scopeId, body, (idempotencyKey) =>
    sendJson("POST", path, body, { "idempotency-key": idempotencyKey }),
  );

export const sendMessage = ({ name, session_id }, body) =>
  postOnce(session_id, `subagents/${name}/continue`, body);
