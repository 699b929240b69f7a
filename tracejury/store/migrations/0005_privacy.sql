-- A transcript remembers the values that were masked in it, as keyed hashes. Those stored before remember none.
ALTER TABLE transcript_rows ADD COLUMN IF NOT EXISTS fingerprints Array(String) CODEC(ZSTD);

ALTER TABLE erased_rows ADD COLUMN IF NOT EXISTS marked_at DateTime64(3, 'UTC');

-- These views have no text. They read with their definer's rights, so their readers need none on the tables under them.
ALTER TABLE alerts MODIFY SQL SECURITY DEFINER DEFINER = CURRENT_USER;

ALTER TABLE comparisons MODIFY SQL SECURITY DEFINER DEFINER = CURRENT_USER;

ALTER TABLE judge_calls MODIFY SQL SECURITY DEFINER DEFINER = CURRENT_USER;

ALTER TABLE offline_scores MODIFY SQL SECURITY DEFINER DEFINER = CURRENT_USER;

ALTER TABLE releases MODIFY SQL SECURITY DEFINER DEFINER = CURRENT_USER;
