-- +goose Up

CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    name       TEXT NOT NULL,
    max_bytes  BIGINT NOT NULL,
    max_files  BIGINT NOT NULL,
    read_only  BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (team, name)
);
