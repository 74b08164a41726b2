-- Shows the plan, answer and time of :query without the device and with it. EXPLAIN ANALYZE is also the warm-up.

\echo
\echo '=== Without the device:' :query
SET opencl.enabled = off;
EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF) :query;
\timing on
:query;
\timing off

\echo
\echo '=== With the device:' :query
SET opencl.enabled = on;
EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF) :query;
\timing on
:query;
\timing off
\echo
