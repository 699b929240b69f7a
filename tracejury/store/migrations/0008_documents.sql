-- A session has the masked ids of the documents that it retrieved. Those stored before have none.
ALTER TABLE session_rows ADD COLUMN IF NOT EXISTS documents Array(String) CODEC(ZSTD);

-- A view's columns are fixed when it is made.
CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (removed, other_user_ids, expires_at, trace_ids, ledger, stored_at, failed_steps),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;
