-- +goose Up
-- Times in BIGINT are Unix milliseconds.

-- Lines that are committed and wait to be sealed. Sealing deletes them, so one that commits out of order cannot be passed over.
-- Truncation would lock the writers out.
CREATE TABLE audit_pending (
    id   BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    line BYTEA NOT NULL
) WITH (vacuum_truncate = false);

-- The highest sequence number that is stored of each writer, and the highest before its last batch.
CREATE TABLE audit_writers (
    writer   BIGINT PRIMARY KEY,
    highest  BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    seen_at  TIMESTAMPTZ NOT NULL
) WITH (fillfactor = 20, vacuum_truncate = false);

-- The leaves. hashes has the leaf's own, then those of the subtrees that it completes.
-- The columns before them are derived from the line: sandbox and family are hashes, and ends marks a sandbox's last record.
CREATE TABLE audit_records (
    idx      BIGINT PRIMARY KEY,
    happened BIGINT NOT NULL,
    sandbox  BIGINT NOT NULL,
    family   BIGINT NOT NULL,
    ends     BOOLEAN NOT NULL,
    hashes   BYTEA NOT NULL,
    line     BYTEA NOT NULL
);

-- Queries sort by idx + 0, which keeps the planner from walking the primary key in search of a rare value.
CREATE INDEX audit_records_by_sandbox ON audit_records (sandbox, (idx + 0));
CREATE INDEX audit_records_by_family ON audit_records (family, (idx + 0));
CREATE INDEX audit_records_of_ends ON audit_records (sandbox) WHERE ends;

-- Runs of records, by which the log is pruned and searched for a time. edge is the tree's where the run starts.
CREATE TABLE audit_segments (
    first_idx BIGINT PRIMARY KEY,
    end_idx   BIGINT NOT NULL,
    earliest  BIGINT NOT NULL,
    latest    BIGINT NOT NULL,
    bytes     BIGINT NOT NULL,
    edge      BYTEA NOT NULL
);

CREATE INDEX audit_segments_by_time ON audit_segments (latest);

CREATE TABLE audit_head (
    only_row    BOOLEAN PRIMARY KEY DEFAULT TRUE CHECK (only_row),
    size        BIGINT NOT NULL DEFAULT 0,
    public_key  TEXT NOT NULL DEFAULT '',
    note        TEXT NOT NULL DEFAULT '',
    importing   BOOLEAN NOT NULL DEFAULT FALSE,
    last_policy TEXT NOT NULL DEFAULT ''
);

INSERT INTO audit_head DEFAULT VALUES;

-- How far each sink has got, and who is sending to it.
CREATE TABLE audit_cursors (
    name       TEXT PRIMARY KEY,
    next_idx   BIGINT NOT NULL DEFAULT 0,
    error      TEXT NOT NULL DEFAULT '',
    holder     BIGINT NOT NULL DEFAULT 0,
    held_until TIMESTAMPTZ NOT NULL DEFAULT '-infinity'
);

-- Sandboxes with await_sink that have ended, until the sinks have that. A trigger lists them, so that
-- no front can see the end before it sees that it is withheld, whoever wrote the row.
CREATE TABLE audit_withheld (
    sandbox TEXT PRIMARY KEY,
    team    TEXT NOT NULL,
    since   TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- +goose StatementBegin
CREATE FUNCTION audit_withhold() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_withheld (sandbox, team) VALUES (NEW.id, NEW.team) ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER audit_withhold AFTER UPDATE OF state ON sandboxes FOR EACH ROW
    WHEN (NEW.state = 'ended' AND OLD.state <> 'ended' AND strpos(NEW.profile, '"awaitSink":true') > 0)
    EXECUTE FUNCTION audit_withhold();
