-- The demo's last lines, from the table `rounds`. A wrong answer makes the demo fail.

SELECT coalesce((SELECT device_description FROM cl_context()), 'none') AS device,
       current_setting('max_parallel_workers_per_gather') AS workers,
       count(*) / count(DISTINCT label) AS runs,
       count(DISTINCT answer) FILTER (WHERE label = :'live_label') AS live_answers,
       NOT bool_and(same) AS wrong
FROM rounds \gset

\echo '=== Summary'
\echo 'Device:' :device
\echo 'Medians of' :runs 'runs, each with and without the device under one snapshot. PostgreSQL may use' :workers 'parallel workers.'
\echo 'Writes:' :commit_rate 'commits a second from another connection, so that the runs saw' :live_answers 'states of the table.'
\echo
SELECT label AS query,
       round(postgres_ms, 1) AS "PostgreSQL ms",
       CASE WHEN on_device THEN round(device_ms, 1) END AS "device ms",
       CASE WHEN on_device THEN round(postgres_ms / device_ms, 1) END AS "times faster",
       CASE WHEN NOT same THEN 'NO'
            WHEN on_device THEN 'yes'
            ELSE format('%s of %s runs did NOT use the device', missed, :runs) END AS "same answer"
FROM (SELECT label,
             min(id) AS position,
             percentile_disc(0.5) WITHIN GROUP (ORDER BY postgres_ms) AS postgres_ms,
             percentile_disc(0.5) WITHIN GROUP (ORDER BY device_ms) AS device_ms,
             bool_and(on_device) AS on_device,
             count(*) FILTER (WHERE NOT on_device) AS missed,
             bool_and(same) AS same
      FROM rounds GROUP BY label) AS medians
ORDER BY position;

\if :wrong
    DO $$ BEGIN RAISE 'an answer differs from PostgreSQL''s'; END $$;
\endif
