-- Starts a second connection that changes `trips` for as long as this one holds advisory lock 1.

CREATE TABLE writer AS SELECT 0 AS commits;

CREATE PROCEDURE write_trips() LANGUAGE plpgsql AS $$
DECLARE
    last_id int := (SELECT max(id) FROM trips);
    changed int;
BEGIN
    WHILE NOT pg_try_advisory_lock(1) LOOP
        changed := 1 + floor(last_id * random());
        last_id := last_id + 1;
        INSERT INTO trips
        SELECT last_id, localtimestamp, distance, fare, zone, driver FROM trips WHERE id >= changed ORDER BY id LIMIT 1;
        UPDATE trips SET fare = fare + 1 WHERE id = changed;
        DELETE FROM trips WHERE id = changed + 1000;
        UPDATE writer SET commits = commits + 1;
        COMMIT;
        PERFORM pg_sleep(0.002);
    END LOOP;
END $$;

CREATE PROCEDURE await_writer() LANGUAGE plpgsql AS $$
BEGIN
    FOR attempt IN 1..200 LOOP
        IF (SELECT commits >= 200 FROM writer) THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.1);
        COMMIT;
    END LOOP;
    RAISE 'the second connection has not made 200 commits in 20 seconds';
END $$;

-- Waits for the connection to end, so that it does not see the server stop.
CREATE PROCEDURE stop_writer() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_unlock(1);
    WHILE EXISTS (SELECT FROM pg_stat_activity WHERE query = 'CALL write_trips()') LOOP
        PERFORM pg_sleep(0.01);
        COMMIT;
    END LOOP;
END $$;

SELECT pg_advisory_lock(1) \gset
\! psql --no-psqlrc --quiet --command 'CALL write_trips()' &
CALL await_writer();
\echo
