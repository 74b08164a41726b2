-- Shows the plan and the answer of :query, and measures it under the name :label.

\echo '===' :label
\echo :query
\echo
EXPLAIN (COSTS OFF) :query;
:query;
CALL measure(:'label', :'query');
