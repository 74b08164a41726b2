-- The demo: loads a table, compares queries with and without the device, and ends with a summary.

\set ON_ERROR_STOP on
\pset pager off
\pset footer off

\echo '=== Devices'
CREATE EXTENSION opencl_ext;
SELECT * FROM cl_devices();

\echo '=== Loading two million generated taxi trips, and their drivers'
\ir demo-data.sql
\ir demo-measure.sql

\set create_index 'CREATE INDEX trips_opencl ON trips USING opencl (picked_up, distance, fare, zone, driver)'
\echo
\echo '===' :create_index
\timing on
:create_index;
\timing off
SELECT pg_size_pretty(pg_table_size('trips')) AS "table", pg_size_pretty(pg_table_size('trips_opencl')) AS index;

\echo '=== Starting the device, building its kernels and loading the index onto it'
\timing on
DO $$
BEGIN
    PERFORM cl_prewarm('trips_opencl');
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'the device is not ready: %', SQLERRM;
END $$;
\timing off

\set label 'Filter'
\set query 'SELECT * FROM trips WHERE distance BETWEEN 30 AND 30.5 AND fare > 85 AND zone = 3 ORDER BY id'
\ir demo-compare.sql

\set label 'GROUP BY'
\set query 'SELECT zone, count(*), sum(fare) FROM trips WHERE distance > 2 GROUP BY zone ORDER BY zone'
\ir demo-compare.sql

\set label 'Join'
\set query 'SELECT fleet, count(*), sum(fare) FROM trips JOIN drivers USING (driver) GROUP BY fleet ORDER BY fleet'
\ir demo-compare.sql

\echo '=== Starting a second connection that inserts, updates and deletes trips'
\ir demo-writer.sql

\set live_label 'GROUP BY during writes'
\set label :live_label
\set query 'SELECT zone, count(*), sum(fare) FROM trips WHERE distance > 2 GROUP BY zone ORDER BY zone'
SELECT clock_timestamp() AS writes_began, commits AS commits_before FROM writer \gset
\ir demo-compare.sql
SELECT round((commits - :commits_before) / extract(epoch FROM clock_timestamp() - :'writes_began')) AS commit_rate
FROM writer \gset
CALL stop_writer();

\ir demo-summary.sql
