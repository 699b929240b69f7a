-- A session that was resumed, or that changed version, has its exposures. One that was stored before counts as one.
ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS dimensions Map(LowCardinality(String), String),
ADD COLUMN IF NOT EXISTS turns_received Array(Float64),
ADD COLUMN IF NOT EXISTS exposures Array(Tuple(
    version LowCardinality(String), start Float64, kind LowCardinality(String), turns Array(UInt32), until Float64,
    is_mixed Bool, signals Map(String, Float64)
));

CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (
        removed, other_user_ids, expires_at, trace_ids, ledger, stored_at, failed_steps, linked_trace, exposures,
        turns_received),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;

-- In `minute_rows`, `segment` now has the whole stratum, of which the segment is the first part.
CREATE OR REPLACE VIEW rates AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, c.version AS version,
    splitByChar('\x1f', c.segment)[1] AS segment,
    c.family AS family, c.metric AS metric, c.scorer_version AS scorer_version, c.failed + c.passed AS scored,
    c.failed / c.probability AS weighted_failed, (c.failed + c.passed) / c.probability AS weighted_scored,
    c.unknown AS unknown, c.unresolved AS errors
FROM minute_rows FINAL ARRAY JOIN counts AS c
WHERE c.family IN ('rule', 'judge', 'signal');

CREATE OR REPLACE VIEW traffic AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, p.version AS version,
    splitByChar('\x1f', p.segment)[1] AS segment, p.sessions AS sessions, p.picked AS picked, p.base_rate AS base_rate
FROM minute_rows FINAL ARRAY JOIN pick_counts AS p
WHERE NOT endsWith(p.segment, '\x1fconversation=resumed');

CREATE OR REPLACE VIEW histograms AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, b.version AS version,
    splitByChar('\x1f', b.segment)[1] AS segment, b.metric AS metric, exp2((b.bin + 0.5) / 4) AS value,
    b.sessions AS sessions
FROM minute_rows FINAL ARRAY JOIN bins AS b;
