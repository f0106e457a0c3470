-- +goose Up
-- Times are Unix milliseconds.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- A node's epoch rises each time that it starts.
CREATE TABLE nodes (
    id    TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL
);

CREATE TABLE keys (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    role       TEXT NOT NULL,
    hash       TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

CREATE TABLE sandboxes (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    node       TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    template   TEXT NOT NULL,
    profile    TEXT NOT NULL,
    metadata   TEXT NOT NULL,
    state      TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    -- The deadline, and once it has ended the time that it did.
    end_at     BIGINT NOT NULL,
    cause      TEXT NOT NULL
);

CREATE INDEX sandboxes_by_state ON sandboxes (state, team, started_at, id);
