-- Each distinct failure of a rule, with the version and the start of its turn. Earlier rows have one for each failed rule.
ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS causes Array(Tuple(
    criterion LowCardinality(String), code LowCardinality(String), subject LowCardinality(String),
    rationale LowCardinality(String), position UInt32, turn UInt32, version LowCardinality(String), start Float64
)) DEFAULT arrayMap(
    (rule, turn) -> (rule.criterion, rule.code, rule.subject, rule.rationale, rule.position, turn,
        if(turn_versions[turn] = '', version, turn_versions[turn]), toFloat64(started_at)),
    arrayFilter(rule -> rule.status = 'fail', rules),
    arrayMap(rule -> greatest(1, arrayMax(rule.failed_turns)), arrayFilter(rule -> rule.status = 'fail', rules)));

CREATE OR REPLACE VIEW sessions AS
SELECT * EXCEPT (
        removed, other_user_ids, expires_at, trace_ids, ledger, stored_at, failed_steps, linked_trace, exposures,
        turns_received, causes),
    if(picked, 1 / probability, 0) AS weight,
    arraySum(usage.cache_read_tokens) AS cache_read_tokens,
    if(arrayExists(u -> u.cost IS NULL AND u.input_tokens + u.output_tokens > 0, usage), NULL,
        arrayReduce('sum', usage.cost)) AS cost
FROM session_rows FINAL
WHERE NOT removed;

-- The turn of the blamed step, or 0 if none is known.
ALTER TABLE judgement_rows ADD COLUMN IF NOT EXISTS turn UInt32;

-- A label no longer replaces one for another wording or another revision.
ALTER TABLE label_rows ADD COLUMN IF NOT EXISTS question String,
MODIFY ORDER BY (service, environment, session_id, criterion, reviewer, question);

-- When the item was first labelled from the queue. A correction keeps it.
ALTER TABLE label_rows ADD COLUMN IF NOT EXISTS drawn_at DateTime64(3, 'UTC') DEFAULT labelled_at;

-- The other side of the same run, if it had one.
ALTER TABLE offline_score_rows
ADD COLUMN IF NOT EXISTS baseline_version String,
ADD COLUMN IF NOT EXISTS baseline_passed UInt64,
ADD COLUMN IF NOT EXISTS baseline_total UInt64;
