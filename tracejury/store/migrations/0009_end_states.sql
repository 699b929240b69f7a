-- Each turn has an end state, in the order of `turn_versions`. Sessions that were stored before have none.
-- A session with no id may have a span link to another trace. It then has a row in `place_rows` under that trace too.
ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS end_states Array(LowCardinality(String)),
ADD COLUMN IF NOT EXISTS linked_trace String;

CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (removed, other_user_ids, expires_at, trace_ids, ledger, stored_at, failed_steps, linked_trace),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;
