-- +goose Up

-- A session is of a key, which it names, or of a person, whose claims it holds.
-- Each call asks the key or the policy whether it may go on.
CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    api_key    TEXT NOT NULL,
    person     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE INDEX sessions_by_principal ON sessions (team, principal, created_at);
