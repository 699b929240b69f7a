-- Each service has its share of the judge's budget. Earlier calls count for none.
ALTER TABLE unused_call_rows ADD COLUMN IF NOT EXISTS service LowCardinality(String);
