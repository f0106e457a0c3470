-- +goose Up

-- Set from when a worker asks to share the folder of volumes.
ALTER TABLE workers ADD COLUMN shares_volumes BOOLEAN NOT NULL DEFAULT FALSE;

-- Volumes that have no record any more, until a worker has removed their files.
CREATE TABLE deleted_volumes (
    id    TEXT PRIMARY KEY,
    since TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- A worker's hold on a cassette, from before its sandbox has a row until all that it recorded is in storage.
CREATE TABLE cassette_loans (
    id      TEXT PRIMARY KEY,
    epoch   BIGINT NOT NULL REFERENCES workers ON DELETE CASCADE,
    team    TEXT NOT NULL,
    name    TEXT NOT NULL,
    sandbox TEXT NOT NULL,
    records BOOLEAN NOT NULL
);

CREATE INDEX cassette_loans_by_name ON cassette_loans (team, name);
