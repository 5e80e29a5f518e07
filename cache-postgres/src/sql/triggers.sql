-- Counts the rows that this transaction has changed in one table. It runs in a trigger's WHEN, so
-- before the statement's first trigger does. From @many@ rows on the WHEN no longer calls it, and
-- queues nothing more. A setting is rolled back with a savepoint, as the outbox's rows are.
CREATE OR REPLACE FUNCTION @feed@.count_row(counter text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN set_config(
        counter, least(concat(0, current_setting(counter, true))::integer + 1, @many@)::text, true
    ) IS NOT NULL;
END $$;

-- Row triggers, since PostgreSQL copies those to every partition, now and later.
CREATE OR REPLACE FUNCTION @feed@.install_triggers(watched @feed@.tables) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    columns text[] := ARRAY(
        SELECT DISTINCT unnest(r.columns) FROM @feed@.rules r WHERE table_id = watched.id
    );
    types text[] := ARRAY(SELECT @feed@.column_type(watched.name::regclass, unnest(columns)));
    counter text := 'cache_feed.t' || left(md5('@name@ ' || watched.id), 12);
    recorder text := format('@feed@.%I', 'record_' || watched.id);
    is_counting text := format('current_setting(%L, true) IS DISTINCT FROM ''@many@''', counter);
    counts text := format('@feed@.count_row(%L)', counter);
    missing record;
BEGIN
    -- A function takes at most 100 arguments.
    IF cardinality(columns) > 50 THEN
        RAISE 'the templates of % name more than 50 columns', watched.name
            USING ERRCODE = '@mismatch@';
    END IF;
    -- It runs as its owner, so that any role can write. The other settings fix how values print.
    -- They slow every write, so only a table that needs them gets them.
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
        'SET search_path = pg_catalog, pg_temp %s %s AS %L',
        recorder,
        CASE WHEN 'timestamptz' = ANY (types) THEN 'SET timezone = ''UTC''' END,
        CASE WHEN 'bytea' = ANY (types) THEN 'SET bytea_output = hex' END,
        format($body$
DECLARE
    old_values json;
    new_values json;
BEGIN
    IF TG_LEVEL = 'ROW' AND current_setting(%2$L, true) IS DISTINCT FROM '@many@' THEN
        -- A migration that renames, retypes or drops a column must not make writes fail.
        -- The block writes nothing, so it takes no transaction id.
        BEGIN
            old_values := CASE WHEN TG_OP <> 'INSERT' THEN json_build_object(%4$s) END;
            new_values := CASE WHEN TG_OP <> 'DELETE' THEN json_build_object(%5$s) END;
        EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
            old_values := NULL;
        END;
    END IF;
    IF old_values IS NULL AND new_values IS NULL THEN
        IF current_setting(%3$L, true) = 'yes' THEN
            RETURN NULL;
        END IF;
        PERFORM set_config(%2$L, '@many@', true), set_config(%3$L, 'yes', true);
    END IF;
    INSERT INTO @feed@.outbox (table_id, old_values, new_values)
    VALUES (%1$s, old_values, new_values);
    RETURN NULL;
END $body$,
            watched.id, counter, counter || '_cleared',
            (SELECT string_agg(format('%1$L, OLD.%1$I', name), ', ') FROM unnest(columns) name),
            (SELECT string_agg(format('%1$L, NEW.%1$I', name), ', ') FROM unnest(columns) name)
        )
    );

    -- Only what is missing, so that a repeated migration locks no table.
    FOR missing IN
        SELECT relation, @feed@.trigger_name(watched.id, event) AS name, events, clause,
            event = 'truncate' OR has_own_triggers AS is_own
        FROM @feed@.family(watched.name::regclass), (VALUES
            ('row', 'INSERT OR DELETE', format('ROW WHEN (%s AND %s)', is_counting, counts)),
            -- `*<>` compares bytes, so it works on types that have no `=`.
            ('update', 'UPDATE', format('ROW WHEN (%s AND OLD *<> NEW AND %s)', is_counting, counts)),
            ('truncate', 'TRUNCATE', 'STATEMENT')
        ) AS wanted (event, events, clause)
        WHERE NOT @feed@.has_trigger(relation, watched.id, event)
        ORDER BY is_own DESC
    LOOP
        IF missing.is_own THEN
            EXECUTE format(
                'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION %s()',
                missing.name, missing.events, missing.relation, missing.clause, recorder
            );
        END IF;
        -- Also for logical replication, and for loaders that set session_replication_role.
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', missing.relation, missing.name);
    END LOOP;
END $$;

-- Adds a declaration to those of other builds, or with `is_only_build` replaces them.
CREATE OR REPLACE FUNCTION @feed@.watch(declaration jsonb, is_only_build boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unwatched integer;
BEGIN
    INSERT INTO @feed@.tables (name)
    SELECT table_name FROM @feed@.resolve(declaration) EXCEPT SELECT name FROM @feed@.tables;

    DELETE FROM @feed@.rules r USING @feed@.tables t
    WHERE t.id = r.table_id AND (
        to_regclass(t.name) IS NULL
        OR EXISTS (
            SELECT FROM unnest(r.columns) c WHERE @feed@.column_type(to_regclass(t.name), c) IS NULL
        )
        OR is_only_build AND (t.name, r.kind, r.template, r.filter, r.columns)
            NOT IN (SELECT * FROM @feed@.resolve(declaration))
    );

    -- Nothing has evicted a new rule's entries so far, so it begins by clearing them.
    WITH added AS (
        INSERT INTO @feed@.rules AS r (table_id, kind, template, filter, columns)
        SELECT DISTINCT t.id, d.kind, d.template, d.filter, d.columns
        FROM @feed@.resolve(declaration) d JOIN @feed@.tables t ON t.name = d.table_name
        ON CONFLICT (table_id, kind, template, filter)
            DO UPDATE SET columns = excluded.columns WHERE r.columns <> excluded.columns
        RETURNING table_id, id
    )
    INSERT INTO @feed@.outbox (table_id, rule_id) SELECT * FROM added;

    PERFORM @feed@.install_triggers(t) FROM @feed@.tables t
    WHERE t.id IN (SELECT table_id FROM @feed@.rules);

    -- Before the rows of `tables`, which is the order in which `notice_changes` locks them.
    UPDATE @feed@.state SET revision = DEFAULT;
    FOR unwatched IN
        DELETE FROM @feed@.tables WHERE id NOT IN (SELECT table_id FROM @feed@.rules) RETURNING id
    LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS @feed@.%I() CASCADE', 'record_' || unwatched);
    END LOOP;
END $$;
