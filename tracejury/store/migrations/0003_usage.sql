-- Sessions get their tokens and cost by model. Those that were stored before have none.

ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS usage Array(Tuple(
    model LowCardinality(String), calls UInt32, input_tokens UInt64, cache_read_tokens UInt64,
    cache_write_tokens UInt64, output_tokens UInt64, cost Nullable(Float64)
));

ALTER TABLE minute_rows
ADD COLUMN IF NOT EXISTS usage Array(Tuple(
    version LowCardinality(String), segment LowCardinality(String), model LowCardinality(String), calls UInt64,
    input_tokens UInt64, cache_read_tokens UInt64, cache_write_tokens UInt64, output_tokens UInt64,
    cost Nullable(Float64)
));

-- A session's cost is known only if each model that used any tokens has a price.
CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (removed, other_user_ids, expires_at, trace_ids, ledger, stored_at),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;

CREATE VIEW IF NOT EXISTS model_usage AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, u.version AS version, u.segment AS segment,
    u.model AS model, u.calls AS calls, u.input_tokens AS input_tokens, u.cache_read_tokens AS cache_read_tokens,
    u.cache_write_tokens AS cache_write_tokens, u.output_tokens AS output_tokens, u.cost AS cost
FROM minute_rows FINAL ARRAY JOIN usage AS u;

-- Releases say whether they are held, and comparisons how large each difference is.
CREATE OR REPLACE VIEW releases AS
SELECT key[1] AS service, key[2] AS environment, key[3] AS version, JSONExtractString(body, 'decision') AS decision,
    JSONExtractString(body, 'baseline') AS baseline, JSONExtract(body, 'reasons', 'Array(String)') AS reasons,
    toDateTime(JSONExtract(body, 'first_seen', 'Nullable(Float64)'), 'UTC') AS first_seen,
    toDateTime64(JSONExtract(body, 'decided_at', 'Nullable(Float64)'), 3, 'UTC') AS decided_at,
    JSONExtractBool(body, 'held')::Bool AS held
FROM record_rows FINAL WHERE kind = 'Release';

CREATE OR REPLACE VIEW comparisons AS
SELECT key[1] AS service, key[2] AS environment, key[3] AS version, JSONExtractString(body, 'baseline') AS baseline,
    m.metric AS metric, m.family AS family, m.gates AS gates, m.worse AS worse, m.cleared AS cleared,
    m.own.rate AS rate, m.own.scored AS scored, m.baseline.rate AS baseline_rate, m.baseline.scored AS baseline_scored,
    m.evidence AS evidence, m.threshold AS threshold, m.role AS role, m.better AS better,
    m.difference.points AS points, m.difference.low AS points_low, m.difference.high AS points_high
FROM record_rows FINAL
ARRAY JOIN JSONExtract(body, 'metrics', 'Array(Tuple(metric String, family String, gates Bool, worse Bool, cleared Bool,
    own Tuple(rate Float64, scored UInt64), baseline Tuple(rate Float64, scored UInt64),
    evidence Nullable(Float64), threshold Nullable(Float64), role String, better Bool,
    difference Tuple(points Nullable(Float64), low Nullable(Float64), high Nullable(Float64))))') AS m
WHERE kind = 'Release';
