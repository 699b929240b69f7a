-- These calls to a judge were paid for and gave no verdict, since another juror was down. They count against its budget.
CREATE TABLE IF NOT EXISTS unused_call_rows (
    judged_at DateTime64(3, 'UTC'),
    input_tokens UInt64,
    output_tokens UInt64,
    cost Float64
) ENGINE = MergeTree
ORDER BY judged_at
TTL toDateTime(judged_at) + INTERVAL 7 DAY;
