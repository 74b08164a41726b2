-- Times a query with and without the device, and keeps each round in the table `rounds`.

-- The two runs of a round share a transaction, and so a snapshot.
SET default_transaction_isolation = 'repeatable read';

CREATE TEMPORARY TABLE rounds (
    id serial, label text, postgres_ms numeric, device_ms numeric, on_device boolean, same boolean, answer text[]);

-- The executions that the device has answered. One that fell back to PostgreSQL's plan is not among them.
CREATE FUNCTION device_calls() RETURNS numeric RETURN (SELECT coalesce(sum(device_calls), 0) FROM cl_stat_queries);

CREATE FUNCTION run(query text, enabled boolean, OUT answer text[], OUT ms numeric, OUT on_device boolean)
LANGUAGE plpgsql AS $$
DECLARE
    calls numeric := device_calls();
    began timestamptz;
BEGIN
    PERFORM set_config('opencl.enabled', enabled::text, true);
    began := clock_timestamp();
    EXECUTE format('SELECT ARRAY(SELECT answer::text FROM (%s) AS answer)', query) INTO answer;
    ms := 1000 * extract(epoch FROM clock_timestamp() - began);
    on_device := device_calls() > calls;
END $$;

CREATE PROCEDURE measure(label text, query text) LANGUAGE plpgsql AS $$
DECLARE
    device record;
    postgres record;
BEGIN
    -- Round 0 warms both up, and is not kept.
    FOR round IN 0..5 LOOP
        device := run(query, true);
        postgres := run(query, false);
        INSERT INTO rounds (label, postgres_ms, device_ms, on_device, same, answer)
        SELECT label, postgres.ms, device.ms, device.on_device, device.answer = postgres.answer, postgres.answer
        WHERE round > 0;
        COMMIT;
    END LOOP;
END $$;
