-- Hashes of further user ids on a session's spans. An erasure matches them, but they do not own the session.
ALTER TABLE session_rows ADD COLUMN IF NOT EXISTS span_user_ids Array(String);

CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (
        removed, other_user_ids, span_user_ids, expires_at, trace_ids, ledger, stored_at, failed_steps, linked_trace,
        exposures, turns_received, causes),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;
