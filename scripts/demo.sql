\set ON_ERROR_STOP on
\pset pager off
\pset footer off

\echo '=== Devices'
CREATE EXTENSION opencl_ext;
SELECT * FROM cl_devices();

\echo '=== Loading four million generated taxi trips'
CREATE UNLOGGED TABLE trips AS
SELECT id,
       timestamp '2024-01-01' + id * interval '7 seconds' AS picked_up,
       round(miles::numeric, 2) AS distance,
       round((3 + 2.5 * miles + 10 * random())::numeric, 2) AS fare,
       1 + floor(8 * random())::int AS zone
FROM (SELECT id, -4 * ln(1 - random()) AS miles FROM generate_series(1, 4000000) AS id) AS generated;
VACUUM (FREEZE, ANALYZE) trips;

\set create_index 'CREATE INDEX trips_opencl ON trips USING opencl (picked_up, distance, fare, zone)'
\echo
\echo '===' :create_index
\timing on
:create_index;
\timing off
SELECT pg_size_pretty(pg_table_size('trips')) AS "table", pg_size_pretty(pg_table_size('trips_opencl')) AS index;

\echo '=== Starting the device and loading the index onto it'
\timing on
SELECT cl_prewarm('trips_opencl');
\timing off

\set query 'SELECT * FROM trips WHERE distance BETWEEN 30 AND 30.1 AND fare > 85 AND zone = 3 ORDER BY id'
\ir demo-compare.sql

\set query 'SELECT zone, count(*), sum(fare) FROM trips WHERE distance > 10 GROUP BY zone ORDER BY zone'
\ir demo-compare.sql

\echo '=== What the device did'
SELECT device_description, kernel_launches, programs_built, pg_size_pretty(bytes_resident) AS resident
FROM cl_context();
