-- The demo's tables. They are logged, because the follower learns of changes from the write-ahead log.

CREATE TABLE drivers AS
SELECT driver, (ARRAY['Amber', 'Checker', 'Metro', 'Night Owl'])[1 + floor(4 * random())] AS fleet
FROM generate_series(1, 20000) AS driver;
ALTER TABLE drivers ADD PRIMARY KEY (driver);

CREATE TABLE trips AS
SELECT id,
       timestamp '2024-01-01' + id * interval '7 seconds' AS picked_up,
       round(miles::numeric, 2) AS distance,
       round((3 + 2.5 * miles + 10 * random())::numeric, 2) AS fare,
       1 + floor(8 * random())::int AS zone,
       1 + floor(20000 * random())::int AS driver
FROM (SELECT id, -4 * ln(1 - random()) AS miles FROM generate_series(1, 2000000) AS id) AS generated;
ALTER TABLE trips ADD PRIMARY KEY (id);

VACUUM ANALYZE drivers, trips;
