IF to_regnamespace('@feed@') IS NULL THEN
    CREATE SCHEMA @feed@;
END IF;

IF to_regclass('@feed@.outbox') IS NULL THEN
    CREATE TABLE @feed@.state (
        is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
        -- Changes with anything that a process must read again: the rules, a table, the cache.
        revision uuid NOT NULL DEFAULT gen_random_uuid(),
        -- The identity of the cache whose processes drain the outbox.
        cache text
    );
    INSERT INTO @feed@.state DEFAULT VALUES;

    CREATE TABLE @feed@.tables (
        id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        name text NOT NULL UNIQUE,
        -- What `fingerprint` returned when the table was last looked at.
        fingerprint text
    );

    -- What a change to a table evicts, for every build that has run its migration.
    CREATE TABLE @feed@.rules (
        id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        table_id integer NOT NULL REFERENCES @feed@.tables ON DELETE CASCADE,
        kind text NOT NULL,
        template text NOT NULL,
        filter text NOT NULL,
        -- One for each placeholder.
        columns text[] NOT NULL,
        UNIQUE (table_id, kind, template, filter)
    );

    -- A row without values stands for every row of its table.
    -- Truncating empty pages would lock out the writers, so vacuum only reuses them.
    CREATE TABLE @feed@.outbox (
        xid bigint DEFAULT pg_current_xact_id()::text::bigint,
        id bigint GENERATED ALWAYS AS IDENTITY,
        written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        table_id integer NOT NULL,
        -- Set if only this rule is concerned.
        rule_id integer,
        old_values json,
        new_values json,
        PRIMARY KEY (xid, id)
    ) WITH (vacuum_truncate = false, vacuum_index_cleanup = on);
END IF;
