-- Layout 1. This file runs as one transaction. When processes race to run it, the catalog lets one
-- make the first object, and the others fail there with a duplicate once it has committed.

-- Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the owner of a ready-made schema may lack.
DO $$ BEGIN
    IF to_regnamespace('tealtiger') IS NULL THEN CREATE SCHEMA tealtiger; END IF;
END $$;

CREATE FUNCTION tealtiger.layout() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 1';

-- Names are bytea, which holds NUL and lone surrogates and sorts by code point in every locale.
-- Half-empty pages let a row that each commit changes be rewritten in its page, with no new index entry.
CREATE TABLE tealtiger.records (
    namespace uuid, slot bytea, name bytea NOT NULL, version bytea NOT NULL, value bytea NOT NULL,
    PRIMARY KEY (namespace, slot)
) WITH (fillfactor = 80);
CREATE TABLE tealtiger.counters (
    namespace uuid, slot bytea, value bigint NOT NULL, PRIMARY KEY (namespace, slot)
) WITH (fillfactor = 50);
CREATE TABLE tealtiger.writers (
    namespace uuid, slot bytea, sequence bigint NOT NULL, position bigint NOT NULL,
    PRIMARY KEY (namespace, slot)
) WITH (fillfactor = 50);
CREATE TABLE tealtiger.spans (
    namespace uuid PRIMARY KEY, trimmed bigint NOT NULL, appended bigint NOT NULL
) WITH (fillfactor = 50);
CREATE TABLE tealtiger.log (
    namespace uuid, position bigint, entry bytea NOT NULL, PRIMARY KEY (namespace, position)
);

-- An index entry has at most 2,704 bytes, so a long name is indexed by its start and its hash.
CREATE FUNCTION tealtiger.slot(name bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN length(name) <= 1024 THEN name
        ELSE substr(name, 1, 1024) || decode('00', 'hex') || sha256(name) END
$$;

-- Every routine starts with this. Its settings end with the transaction, as a pooler requires.
CREATE FUNCTION tealtiger.enter() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    IF tealtiger.layout() > 1 THEN
        RAISE undefined_function;  -- The caller then asks for the layout, and explains.
    END IF;
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this is a standby, and the store needs the primary';
    END IF;
    -- A plan is kept, and one made while a table was small would go on reading all of it.
    RETURN set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
        || set_config('plan_cache_mode', 'force_generic_plan', true)
        || set_config('lock_timeout', '1500ms', true);
END $$;

-- A stricter level, which may be the database's default, would hide what the lock's last holder wrote.
CREATE PROCEDURE tealtiger.read_committed() LANGUAGE plpgsql AS $$ BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
END $$;

CREATE PROCEDURE tealtiger.commit(
    space uuid, changes boolean, writer bytea, number bigint, reached bigint, new_version bytea,
    expected bytea[], versions bytea[], counted bytea[], amounts numeric[], limits numeric[],
    written bytea[], new_values bytea[], deleted bytea[], entries bytea[], retired bytea[],
    INOUT outcome text = NULL, INOUT now_ms bigint = NULL, INOUT last_position bigint = 0,
    INOUT totals bigint[] = '{}', INOUT stale bytea[] = '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
    item bytea;
    total bigint;
    fits boolean := true;
    remembered record;
    stored record;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN CALL tealtiger.read_committed(); END IF;
    ignored := tealtiger.enter();
    -- The batches of a namespace take turns. Unlike a row's lock, this one writes nothing.
    ignored := CASE WHEN changes THEN pg_advisory_xact_lock(uuid_hash_extended(space, 0))::text
        ELSE pg_advisory_xact_lock_shared(uuid_hash_extended(space, 0))::text END;
    now_ms := floor(date_part('epoch', clock_timestamp()) * 1000);

    FOR i IN 1..cardinality(counted) LOOP
        item := tealtiger.slot(counted[i]);
        SELECT value INTO total FROM tealtiger.counters WHERE namespace = space AND slot = item;
        totals[i] := coalesce(total, 0);
        fits := fits AND totals[i] + amounts[i] BETWEEN -9223372036854775808 AND limits[i];
    END LOOP;

    writer := tealtiger.slot(writer);
    SELECT sequence, position INTO remembered FROM tealtiger.writers WHERE namespace = space AND slot = writer;
    IF number <= remembered.sequence THEN
        outcome := 'repeat';
        IF number = remembered.sequence THEN last_position := remembered.position; END IF;
        RETURN;
    ELSIF reached > coalesce(remembered.sequence, 0) THEN
        outcome := 'forgotten';
        RETURN;
    END IF;

    FOR i IN 1..cardinality(expected) LOOP
        item := tealtiger.slot(expected[i]);
        SELECT version, value INTO stored FROM tealtiger.records WHERE namespace = space AND slot = item;
        IF coalesce(stored.version, '') <> versions[i] THEN
            stale := array_append(stale, expected[i]);
            stale := array_append(stale, stored.value);
            stale := array_append(stale, stored.version);
        END IF;
    END LOOP;
    outcome := CASE WHEN fits AND cardinality(stale) = 0 THEN 'applied' ELSE 'refused' END;
    IF outcome = 'refused' OR NOT changes THEN RETURN; END IF;

    FOR i IN 1..cardinality(counted) LOOP
        CONTINUE WHEN amounts[i] = 0;
        item := tealtiger.slot(counted[i]);
        total := totals[i] + amounts[i];
        IF total = 0 THEN
            DELETE FROM tealtiger.counters WHERE namespace = space AND slot = item;
        ELSIF totals[i] = 0 THEN
            INSERT INTO tealtiger.counters VALUES (space, item, total);
        ELSE
            UPDATE tealtiger.counters SET value = total WHERE namespace = space AND slot = item;
        END IF;
        totals[i] := total;
    END LOOP;
    FOR i IN 1..cardinality(written) LOOP
        INSERT INTO tealtiger.records
            VALUES (space, tealtiger.slot(written[i]), written[i], new_version, new_values[i])
            ON CONFLICT (namespace, slot) DO UPDATE SET version = excluded.version, value = excluded.value;
    END LOOP;
    FOREACH item IN ARRAY deleted LOOP
        DELETE FROM tealtiger.records WHERE namespace = space AND slot = tealtiger.slot(item);
    END LOOP;
    IF cardinality(entries) > 0 THEN
        UPDATE tealtiger.spans SET appended = appended + cardinality(entries) WHERE namespace = space
            RETURNING appended - cardinality(entries) INTO last_position;
        IF NOT FOUND THEN
            INSERT INTO tealtiger.spans VALUES (space, 0, cardinality(entries));
            last_position := 0;
        END IF;
        FOREACH item IN ARRAY entries LOOP
            last_position := last_position + 1;
            INSERT INTO tealtiger.log VALUES (space, last_position, item);
        END LOOP;
    END IF;
    FOREACH item IN ARRAY retired LOOP
        DELETE FROM tealtiger.writers WHERE namespace = space AND slot = tealtiger.slot(item);
    END LOOP;
    UPDATE tealtiger.writers SET sequence = number, position = last_position
        WHERE namespace = space AND slot = writer;
    IF NOT FOUND THEN INSERT INTO tealtiger.writers VALUES (space, writer, number, last_position); END IF;
END $$;

-- Hides the entries below `before`, and deletes some of the hidden ones above `swept`.
-- `swept` comes back as the last position deleted, or NULL if none was left.
CREATE PROCEDURE tealtiger.trim_log(space uuid, before bigint, INOUT swept bigint) LANGUAGE plpgsql AS $$ BEGIN
    CALL tealtiger.read_committed();
    PERFORM tealtiger.enter();
    UPDATE tealtiger.spans SET trimmed = least(before - 1, appended)
        WHERE namespace = space AND trimmed < least(before - 1, appended);
    WITH gone AS (
        DELETE FROM tealtiger.log WHERE namespace = space AND position > swept AND position <= least(
            (SELECT trimmed FROM tealtiger.spans WHERE namespace = space),
            (SELECT min(position) + 2000 FROM tealtiger.log WHERE namespace = space AND position > swept)
        ) RETURNING position
    )
    SELECT max(position) INTO swept FROM gone;
END $$;

-- The readers are STABLE, so that each sees the store at one moment.
CREATE FUNCTION tealtiger.get(space uuid, names bytea[]) RETURNS TABLE (bytes bytea, written_by bytea)
LANGUAGE plpgsql STABLE AS $$
DECLARE item bytea;
BEGIN
    PERFORM tealtiger.enter();
    FOREACH item IN ARRAY names LOOP
        SELECT value, version INTO bytes, written_by FROM tealtiger.records
            WHERE namespace = space AND slot = tealtiger.slot(item);
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION tealtiger.get_counters(space uuid, names bytea[]) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE item bytea;
BEGIN
    PERFORM tealtiger.enter();
    FOREACH item IN ARRAY names LOOP
        RETURN NEXT coalesce(
            (SELECT value FROM tealtiger.counters WHERE namespace = space AND slot = tealtiger.slot(item)), 0);
    END LOOP;
END $$;

-- Long names with the same start are indexed in the order of their hashes.
-- So this finds where the page ends in the index, takes in all names with that start, and sorts.
CREATE FUNCTION tealtiger.scan(space uuid, low bytea, high bytea, most bigint)
RETURNS TABLE (found_name bytea, bytes bytea, written_by bytea) LANGUAGE plpgsql STABLE AS $$
DECLARE
    page_start bytea := substr(low, 1, 1024);
    page_end bytea;
BEGIN
    PERFORM tealtiger.enter();
    SELECT substr(slot, 1, 1024) || decode('01', 'hex') INTO page_end FROM tealtiger.records
        WHERE namespace = space AND slot >= page_start AND slot < high AND name > low
        ORDER BY slot OFFSET most LIMIT 1;
    RETURN QUERY SELECT name, value, version FROM tealtiger.records
        WHERE namespace = space AND slot >= page_start AND slot < coalesce(page_end, high) AND name > low
        ORDER BY name LIMIT most;
END $$;

CREATE FUNCTION tealtiger.log_span(space uuid, OUT start bigint, OUT stop bigint)
LANGUAGE plpgsql STABLE AS $$ BEGIN
    PERFORM tealtiger.enter();
    SELECT trimmed + 1, appended + 1 INTO start, stop FROM tealtiger.spans WHERE namespace = space;
    IF NOT FOUND THEN start := 1; stop := 1; END IF;
END $$;

CREATE FUNCTION tealtiger.read_log(space uuid, start bigint, most bigint)
RETURNS TABLE (found_position bigint, bytes bytea) LANGUAGE plpgsql STABLE AS $$ BEGIN
    start := greatest(start, (tealtiger.log_span(space)).start);
    RETURN QUERY SELECT position, entry FROM tealtiger.log
        WHERE namespace = space AND position >= start ORDER BY position LIMIT most;
END $$;
