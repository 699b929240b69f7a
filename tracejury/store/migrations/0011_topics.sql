-- `topic_set` is the set of topics that the session was matched against, or 0 if there was none.
ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS topic LowCardinality(String),
ADD COLUMN IF NOT EXISTS topic_set UInt32,
ADD COLUMN IF NOT EXISTS topic_is_unprompted Bool;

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

CREATE OR REPLACE VIEW rates AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, c.version AS version,
    splitByChar('\x1f', c.segment)[1] AS segment,
    c.family AS family, c.metric AS metric, c.scorer_version AS scorer_version, c.failed + c.passed AS scored,
    c.failed / c.probability AS weighted_failed, (c.failed + c.passed) / c.probability AS weighted_scored,
    c.unknown AS unknown, c.unresolved AS errors, extract(c.segment, '\x1ftopic=([^:]*)') AS topic,
    toUInt32OrZero(extract(c.segment, '\x1ftopic=[^:]*:([0-9]+)')) AS topic_set
FROM minute_rows FINAL ARRAY JOIN counts AS c
WHERE c.family IN ('rule', 'judge', 'signal');

CREATE OR REPLACE VIEW traffic AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, p.version AS version,
    splitByChar('\x1f', p.segment)[1] AS segment, p.sessions AS sessions, p.picked AS picked, p.base_rate AS base_rate,
    extract(p.segment, '\x1ftopic=([^:]*)') AS topic
FROM minute_rows FINAL ARRAY JOIN pick_counts AS p
WHERE NOT endsWith(p.segment, '\x1fconversation=resumed');

-- A row for each id that a session may have. A topic that was merged has the id and the name of the one that it joined.
CREATE OR REPLACE VIEW topics DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
WITH (SELECT mapFromArrays(groupArray(concat(key[1], '/', key[2])), groupArray(body))
        FROM record_rows FINAL WHERE kind = 'TopicEdit') AS edits
SELECT key[1] AS service, t.id AS topic,
    coalesce(nullIf(JSONExtractString(edits[concat(service, '/', topic)], 'merged_into'), ''), topic) AS id,
    coalesce(nullIf(JSONExtractString(edits[concat(service, '/', id)], 'name'), ''),
        arrayFirst(other -> other.id = id, learnt).name) AS name
FROM (SELECT key, JSONExtract(body, 'topics', 'Array(Tuple(id String, name String))') AS learnt
    FROM record_rows FINAL WHERE kind = 'TopicSet')
ARRAY JOIN arrayMap(item -> item, learnt) AS t;
