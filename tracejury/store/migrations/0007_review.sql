-- A verdict blames one step. These have every step that failed; rows from before have none.
ALTER TABLE session_rows
ADD COLUMN IF NOT EXISTS failed_steps Array(Tuple(criterion LowCardinality(String), step String, rationale String));

ALTER TABLE judgement_rows ADD COLUMN IF NOT EXISTS failed_steps Array(String);

-- A label says what was read. One from before is for the present revision, unless that was stored after it.
ALTER TABLE label_rows ADD COLUMN IF NOT EXISTS revision UInt32, ADD COLUMN IF NOT EXISTS read_steps Array(String);

INSERT INTO label_rows
SELECT l.* REPLACE (s.revision AS revision)
FROM (SELECT * FROM label_rows FINAL WHERE revision = 0) AS l
JOIN (SELECT service, environment, id AS session_id, revision, stored_at FROM session_rows FINAL
    WHERE id IN (SELECT session_id FROM label_rows)) AS s USING (service, environment, session_id)
WHERE s.revision = 1 OR s.stored_at <= l.labelled_at;

-- A case no longer expires. The time to live is set again first, since removing one that is gone would fail.
ALTER TABLE case_rows MODIFY TTL toDateTime(expires_at) SETTINGS materialize_ttl_after_modify = 0;

ALTER TABLE case_rows REMOVE TTL;

-- It can so outlive its session's row, and must be found by its users without that.
ALTER TABLE case_rows ADD COLUMN IF NOT EXISTS user_ids Array(String);

INSERT INTO case_rows
SELECT c.* REPLACE (s.users AS user_ids)
FROM (SELECT * FROM case_rows FINAL) AS c
JOIN (SELECT service, environment, id AS session_id, arrayPushBack(other_user_ids, user_id) AS users
    FROM session_rows FINAL WHERE id IN (SELECT session_id FROM case_rows)) AS s USING (service, environment, session_id);
