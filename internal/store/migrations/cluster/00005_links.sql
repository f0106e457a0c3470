-- +goose Up
-- One-time codes that sign a browser in, by their hashes.
CREATE TABLE sign_in_links (
    hash       TEXT PRIMARY KEY,
    api_key    TEXT NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL
);
