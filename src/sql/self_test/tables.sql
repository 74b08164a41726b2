-- The columns need codes of each width. Floats are multiples of 1/8, so their sums are the same in any order.
CREATE TEMPORARY TABLE cl_self_test_facts AS
SELECT g AS id, nullif(g % 7, 6)::smallint AS few, hashint4(g) & 32767 AS many, hashint4(g) AS spread,
       hashint8extended(CASE WHEN g % 3 = 0 THEN g % 40000 ELSE 0 END, 1) AS skewed, hashint8extended(g, 2) AS wide,
       (nullif(g % 9973, 0) * 0.01 - 20)::numeric(6, 2) AS amount, (g % 801 - 400) / 8::float8 AS ratio,
       timestamptz '2024-01-01 00:00 +00' + g * interval '97 seconds' AS at,
       left(md5((g % 20011)::text), 4 + g % 20011 % 23) COLLATE "C" AS word, g % 20011 % 50 || '/' || g % 20011 AS path
FROM generate_series(1, 120000) g;
CREATE INDEX ON cl_self_test_facts USING opencl (id, few, many, spread, skewed, wide, amount, ratio, at, word, path);
-- These rows go to the index's tail, and those below are hidden from the scans.
INSERT INTO cl_self_test_facts SELECT -id, few, many, spread, skewed, ~wide, amount, ratio, at, upper(word), path
FROM cl_self_test_facts WHERE id <= 3000;
DELETE FROM cl_self_test_facts WHERE id % 101 = 0;

CREATE TEMPORARY TABLE cl_self_test_names AS
SELECT g AS id, g % 13 AS kind, hashint8extended(g % 9000 * 3 + 1, 1) AS skewed FROM generate_series(1, 20000) g;
CREATE INDEX ON cl_self_test_names USING opencl (id, kind, skewed);
ANALYZE cl_self_test_facts, cl_self_test_names;
