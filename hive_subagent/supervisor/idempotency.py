"""The records by which a repeated `start` or `continue` takes effect only once."""

import hashlib

from hive_subagent.api import requests
from hive_subagent.core.records import IdempotencyRecord, Subagent


def build_idempotency_record(
    key: str, request: requests.Start | requests.Continue
) -> IdempotencyRecord | None:
    if not key:
        return None
    texts = key, request.model_dump_json(exclude={"wait_s"}, exclude_defaults=True)
    return IdempotencyRecord(
        *(hashlib.blake2s(text.encode(), digest_size=12).hexdigest() for text in texts)
    )


def has_used_key(agent: Subagent, idempotency: IdempotencyRecord | None) -> bool:
    """Return whether `agent` got a prompt with the key of `idempotency`, in any request."""
    return idempotency is not None and any(
        record.key_digest == idempotency.key_digest for record in agent.idempotency_records
    )
