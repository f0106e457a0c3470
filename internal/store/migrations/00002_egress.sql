-- +goose Up

-- What the sandbox's creator asked of the network. It is sealed, since headers
-- and proxies come with credentials. It is empty if nothing was asked.
ALTER TABLE sandboxes ADD COLUMN network TEXT NOT NULL DEFAULT '';

CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    name       TEXT NOT NULL,
    -- An operator's secret has its hosts and its place here. A caller's has nothing.
    binding    TEXT NOT NULL,
    sealed     TEXT NOT NULL,
    version    BIGINT NOT NULL,
    metadata   TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (team, name)
);
