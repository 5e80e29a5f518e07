-- The outbox swings between empty and huge, so its statistics mislead. Each function here is held
-- to one plan, which walks the primary key.

-- Counts up to `most` of the waiting changes.
--
-- Deleted rows stay in the index while any old snapshot, such as a backup's, could see them. To skip
-- them, each survey returns a bookmark for the next: rows can only exist from the transaction
-- `first` on, or in one that was still open. Transaction ids can be given out again after a crash,
-- which resets the statistics, and on another server. A bookmark is void then.
CREATE OR REPLACE FUNCTION @feed@.survey(bookmark jsonb, most integer) RETURNS json
LANGUAGE plpgsql STABLE @one_plan@ AS $$
DECLARE
    server text := concat_ws(' ',
        extract(epoch FROM pg_postmaster_start_time()),
        extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())
    );
    first bigint := CASE WHEN bookmark->>'server' = server THEN (bookmark->'first')::bigint ELSE 0 END;
    were_open bigint[] := ARRAY(SELECT jsonb_array_elements(bookmark->'open')::bigint);
    horizon bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint;
BEGIN
    RETURN (
        SELECT json_build_object(
            'revision', (SELECT revision FROM @feed@.state WHERE is_only_row),
            'count', count(*),
            'age', coalesce(extract(epoch FROM clock_timestamp() - min(written_at)), 0),
            'first', least(min(xid), horizon),
            'horizon', horizon,
            'bookmark', json_build_object(
                'server', server,
                'first', least(min(xid), horizon),
                'open', ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)
            )
        )
        FROM (
            (SELECT xid, written_at FROM @feed@.outbox
                WHERE xid = ANY (were_open) AND xid < first ORDER BY xid LIMIT most)
            UNION ALL
            (SELECT xid, written_at FROM @feed@.outbox WHERE xid >= first ORDER BY xid LIMIT most)
            LIMIT most
        ) waiting
    );
END $$;

-- The next changes after a position. Each comes with the revision that its own snapshot sees.
CREATE OR REPLACE FUNCTION @feed@.changes(after_xid bigint, after_id bigint, most integer, locks boolean)
RETURNS TABLE (change @feed@.outbox, revision uuid)
LANGUAGE plpgsql @one_plan@ AS $$
BEGIN
    IF locks THEN
        RETURN QUERY SELECT o, (SELECT s.revision FROM @feed@.state s WHERE is_only_row)
        FROM @feed@.outbox o WHERE (xid, id) > (after_xid, after_id)
        ORDER BY xid, id LIMIT most FOR UPDATE SKIP LOCKED;
    ELSE
        RETURN QUERY SELECT o, (SELECT s.revision FROM @feed@.state s WHERE is_only_row)
        FROM @feed@.outbox o WHERE (xid, id) > (after_xid, after_id)
        ORDER BY xid, id LIMIT most;
    END IF;
END $$;

-- Rows that another process has locked are left to it.
CREATE OR REPLACE FUNCTION @feed@.remove(xids bigint[], ids bigint[]) RETURNS void
LANGUAGE plpgsql @one_plan@ AS $$
BEGIN
    DELETE FROM @feed@.outbox WHERE ctid = ANY (ARRAY(
        SELECT locked.ctid FROM unnest(xids, ids) evicted (xid, id), LATERAL (
            SELECT o.ctid FROM @feed@.outbox o WHERE (o.xid, o.id) = (evicted.xid, evicted.id)
            FOR UPDATE SKIP LOCKED
        ) locked
    ));
END $$;
