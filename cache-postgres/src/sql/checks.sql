-- What keeps the feed from seeing every change that a declaration needs, or NULL.
CREATE OR REPLACE FUNCTION @feed@.mismatch(declaration jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    problem text;
BEGIN
    WITH declared AS (
        SELECT d.*, t.id FROM @feed@.resolve(declaration) d
        LEFT JOIN @feed@.tables t ON t.name = d.table_name
    )
    SELECT format('%s is not watched for the %s `%s`', table_name, kind, template) INTO problem
    FROM declared d
    WHERE NOT EXISTS (
        SELECT FROM @feed@.rules r
        WHERE (r.table_id, r.kind, r.template, r.filter, r.columns)
            = (d.id, d.kind, d.template, d.filter, d.columns)
    )
    UNION ALL
    SELECT format('the trigger %s on %s is missing or disabled', @feed@.trigger_name(id, event), relation)
    FROM (SELECT DISTINCT id, table_name FROM declared WHERE id IS NOT NULL) d,
        @feed@.family(table_name::regclass), unnest('{row,update,truncate}'::text[]) event
    -- A new partition gets no TRUNCATE trigger. `fingerprint` covers that.
    WHERE (event <> 'truncate' OR has_own_triggers) AND NOT @feed@.has_trigger(relation, id, event)
    LIMIT 1;
    RETURN problem || '; run `Feed::migrate`, or the SQL of `Feed::migration`';
EXCEPTION WHEN SQLSTATE '@mismatch@' THEN
    RETURN SQLERRM;
END $$;

-- Differs after anything that can change a table's rows without firing its triggers: a partition
-- that is attached, detached, dropped or truncated, a rewrite, or triggers that were off for a while.
CREATE OR REPLACE FUNCTION @feed@.fingerprint(watched @feed@.tables) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    root regclass := to_regclass(watched.name);
BEGIN
    RETURN md5(ARRAY(
        SELECT concat_ws(' ', relation::oid, file, ARRAY(
            SELECT xmin::text FROM pg_trigger
            WHERE tgrelid = relation AND tgname IN (
                @feed@.trigger_name(watched.id, 'row'), @feed@.trigger_name(watched.id, 'update')
            )
            ORDER BY tgname
        ))
        FROM @feed@.family(root) ORDER BY relation
    )::text);
END $$;

-- Turns each new fingerprint into a change of every row.
CREATE OR REPLACE FUNCTION @feed@.notice_changes() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM @feed@.tables t WHERE t.fingerprint IS DISTINCT FROM @feed@.fingerprint(t))
    THEN
        -- Processes that notice the same change take turns here, and only the first records it.
        UPDATE @feed@.state SET revision = DEFAULT;
        WITH changed AS (
            UPDATE @feed@.tables t SET fingerprint = @feed@.fingerprint(t)
            WHERE t.fingerprint IS DISTINCT FROM @feed@.fingerprint(t) RETURNING id
        )
        INSERT INTO @feed@.outbox (table_id) SELECT id FROM changed;
    END IF;
END $$;

-- Another cache may have consumed any of the changes so far, so this one starts from nothing.
CREATE OR REPLACE FUNCTION @feed@.take_over(identity text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE @feed@.state SET cache = identity, revision = DEFAULT WHERE cache IS DISTINCT FROM identity;
    IF FOUND THEN
        INSERT INTO @feed@.outbox (table_id) SELECT id FROM @feed@.tables;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @feed@.describe() RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object('revision', revision, 'cache', cache, 'rules', ARRAY(
        SELECT json_build_object(
            'id', r.id, 'table_id', t.id, 'kind', kind, 'template', template, 'filter', filter,
            'columns', ARRAY(
                SELECT json_build_object('name', c, 'type', @feed@.column_type(to_regclass(t.name), c))
                FROM unnest(columns) c
            )
        )
        FROM @feed@.rules r JOIN @feed@.tables t ON t.id = r.table_id
    ))
    FROM @feed@.state
$$;
