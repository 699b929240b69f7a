-- Each thing that is counted by minute gets a column of its own, and `counts` keeps verdicts and signals.
-- Format 1 had them all in `counts`, under further families. The defaults read them out of its rows, so no data moves.

ALTER TABLE minute_rows
-- A session counts for every version that had one of its turns, and is mixed if there are several.
ADD COLUMN IF NOT EXISTS session_counts Array(Tuple(
    version LowCardinality(String), segment LowCardinality(String), admitted Bool, sessions UInt32, mixed UInt32
)) DEFAULT arrayMap(
    c -> (c.version, c.segment, c.admitted, c.sessions, c.failed), arrayFilter(c -> c.family = 'traffic', counts)),

ADD COLUMN IF NOT EXISTS turn_counts Array(Tuple(
    version LowCardinality(String), segment LowCardinality(String), admitted Bool, turns UInt32
)) DEFAULT arrayMap(c -> (c.version, c.segment, c.admitted, c.sessions), arrayFilter(c -> c.family = 'turns', counts)),

ADD COLUMN IF NOT EXISTS failed_turn_counts Array(Tuple(
    version LowCardinality(String), segment LowCardinality(String), admitted Bool, criterion LowCardinality(String),
    scorer_version LowCardinality(String), turns UInt32
)) DEFAULT arrayMap(
    c -> (c.version, c.segment, c.admitted, c.metric, c.scorer_version, c.failed),
    arrayFilter(c -> c.family = 'turn', counts)),

-- Here a session counts once, for the version that it began on, and by its odds of being picked.
ADD COLUMN IF NOT EXISTS pick_counts Array(Tuple(
    version LowCardinality(String), segment LowCardinality(String), admitted Bool, probability Float64,
    base_rate Float64, first_seen Float64, sessions UInt32, picked UInt32
)) DEFAULT arrayMap(
    c -> (c.version, c.segment, c.admitted, c.probability, c.base_rate, c.first_seen, c.sessions, c.unresolved),
    arrayFilter(c -> c.family = 'picks', counts));

CREATE OR REPLACE VIEW traffic AS
SELECT service, environment, toDateTime(minute * 60, 'UTC') AS time, p.version AS version, p.segment AS segment,
    p.sessions AS sessions, p.picked AS picked, p.base_rate AS base_rate
FROM minute_rows FINAL ARRAY JOIN pick_counts AS p;
