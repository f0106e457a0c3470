-- +goose Up

-- What becomes of it at its deadline and while it is paused, and its volumes. Both are JSON.
ALTER TABLE sandboxes ADD COLUMN lifecycle TEXT NOT NULL DEFAULT '{}';
ALTER TABLE sandboxes ADD COLUMN mounts TEXT NOT NULL DEFAULT 'null';
-- When it was last paused, and for how many milliseconds in all before its last resume.
ALTER TABLE sandboxes ADD COLUMN paused_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN paused_for BIGINT NOT NULL DEFAULT 0;
-- What its owner should know of the state that it has.
ALTER TABLE sandboxes ADD COLUMN notice TEXT NOT NULL DEFAULT '';
-- The Idempotency-Key that it was created with, and a keyed hash of that request.
ALTER TABLE sandboxes ADD COLUMN request_key TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN request_hash TEXT NOT NULL DEFAULT '';

CREATE INDEX sandboxes_by_request ON sandboxes (team, principal, request_key) WHERE request_key <> '';

CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    node       TEXT NOT NULL,
    -- A name means the newest snapshot that has it. It may be empty.
    name       TEXT NOT NULL,
    sandbox    TEXT NOT NULL,
    template   TEXT NOT NULL,
    profile    TEXT NOT NULL,
    mounts     TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE INDEX snapshots_by_name ON snapshots (team, name, created_at);
