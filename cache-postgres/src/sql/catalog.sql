-- A name is read as SQL reads it, or else taken exactly as it is written.
CREATE OR REPLACE FUNCTION @feed@.find_table(written text) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass;
BEGIN
    BEGIN
        relation := to_regclass(written);
    EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
    END;
    IF relation IS NULL THEN
        SELECT c.oid INTO relation FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = written AND pg_table_is_visible(c.oid)
            OR n.nspname = split_part(written, '.', 1)
                AND c.relname = substr(written, strpos(written, '.') + 1) AND written LIKE '%.%';
    END IF;
    IF relation IS NULL THEN
        RAISE 'there is no table `%`', written USING ERRCODE = '@mismatch@';
    END IF;
    RETURN relation;
END $$;

CREATE OR REPLACE FUNCTION @feed@.find_column(relation regclass, written text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parsed text[];
    result text;
BEGIN
    BEGIN
        parsed := parse_ident(written);
    EXCEPTION WHEN invalid_parameter_value THEN
    END;
    SELECT attname INTO result FROM pg_attribute
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        AND (ARRAY[attname::text] = parsed OR attname = written)
    ORDER BY attname = written LIMIT 1;
    IF result IS NULL THEN
        RAISE 'the table % has no column `%`', relation, written USING ERRCODE = '@mismatch@';
    END IF;
    IF @feed@.column_type(relation, result) IS NULL THEN
        RAISE 'the column `%` of % has the type %, which cannot be in a key; these can: integers, '
            'text, citext, uuid, boolean, date, time, timestamp, timestamptz, enums and bytea',
            result, relation,
            (SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                WHERE attrelid = relation AND attname = result)
            USING ERRCODE = '@mismatch@';
    END IF;
    RETURN result;
END $$;

-- NULL if the column is missing, or keys cannot be rendered from its type.
CREATE OR REPLACE FUNCTION @feed@.column_type(relation regclass, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type;
BEGIN
    SELECT pg_type.* INTO t FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = relation AND attname = column_name;
    WHILE t.typtype = 'd' LOOP
        SELECT * INTO t FROM pg_type WHERE oid = t.typbasetype;
    END LOOP;
    RETURN CASE
        WHEN t.typtype = 'e' THEN 'enum'
        WHEN t.typtype = 'b' AND t.typname = 'citext' THEN 'citext'
        WHEN t.typnamespace <> 'pg_catalog'::regnamespace THEN NULL
        WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
        WHEN t.typname IN ('text', 'varchar', 'name', 'uuid') THEN 'text'
        WHEN t.typname IN ('bpchar', 'bool', 'date', 'time', 'timestamp', 'timestamptz', 'bytea')
            THEN t.typname::text
    END;
END $$;

CREATE OR REPLACE FUNCTION @feed@.qualified_name(relation regclass) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT (pg_identify_object('pg_class'::regclass, relation, 0)).identity
$$;

-- A table with its partitions and heirs. Unlike pg_partition_tree, it waits for no lock.
CREATE OR REPLACE FUNCTION @feed@.family(root regclass)
RETURNS TABLE (relation regclass, kind "char", file oid, has_own_triggers boolean)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY WITH RECURSIVE members (member) AS (
        SELECT root::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN members ON inhparent = member
    )
    SELECT c.oid::regclass, c.relkind, c.relfilenode, c.oid = root OR NOT c.relispartition
    FROM members, LATERAL (SELECT * FROM pg_class WHERE oid = member OFFSET 0) c;
END $$;

-- The rules of a program's declaration, with the names that the catalog has for what they name.
CREATE OR REPLACE FUNCTION @feed@.resolve(declaration jsonb)
RETURNS TABLE (table_name text, kind text, template text, filter text, columns text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rule jsonb;
    root regclass;
    other regclass;
BEGIN
    FOR rule IN SELECT jsonb_array_elements(declaration) LOOP
        root := @feed@.find_table(rule->>'table');
        SELECT f.relation INTO other FROM @feed@.family(root) f WHERE f.kind NOT IN ('r', 'p');
        IF FOUND THEN
            RAISE '% is not an ordinary table; watch the tables that it is made from', other
                USING ERRCODE = '@mismatch@';
        END IF;
        table_name := @feed@.qualified_name(root);
        kind := rule->>'kind';
        template := rule->>'template';
        filter := rule->>'filter';
        columns := ARRAY(
            SELECT @feed@.find_column(root, name)
            FROM jsonb_array_elements_text(rule->'placeholders') name
        );
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @feed@.trigger_name(watched integer, event text) RETURNS name
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('@name@_' || watched::text || '_' || event)::name
$$;

CREATE OR REPLACE FUNCTION @feed@.has_trigger(relation regclass, watched integer, event text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_trigger
        WHERE tgrelid = relation AND tgname = @feed@.trigger_name(watched, event)
            AND tgenabled IN ('A', 'O')
    );
END $$;
