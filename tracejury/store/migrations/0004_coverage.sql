-- An evaluation may name only the response that it is about. Sessions that were stored before have no such ids.

ALTER TABLE session_rows ADD COLUMN IF NOT EXISTS response_ids Array(String) CODEC(ZSTD);

ALTER TABLE session_rows ADD INDEX IF NOT EXISTS by_response response_ids TYPE bloom_filter(0.0001) GRANULARITY 1;

-- These spans looked like model calls, and made no session. Only coverage reads them.
CREATE TABLE IF NOT EXISTS dropped_call_rows (
    service LowCardinality(String),
    environment LowCardinality(String),
    operation String,
    spans UInt64,
    stored_at DateTime64(3, 'UTC') DEFAULT now64(3)
) ENGINE = MergeTree
ORDER BY stored_at
TTL toDateTime(stored_at) + INTERVAL 1 DAY;
