-- +goose Up

-- Objects whose bytes are known to have their digest.
CREATE TABLE archive_parts (
    digest         TEXT COLLATE "C" PRIMARY KEY,
    key            TEXT NOT NULL,
    size           BIGINT NOT NULL,
    -- When a sweep first found that no name has it.
    unneeded_since TIMESTAMPTZ
);

-- Objects that may exist and are no parts: uploads under way, and what is to be removed.
CREATE TABLE archive_strays (
    key       TEXT COLLATE "C" PRIMARY KEY,
    digest    TEXT COLLATE "C" NOT NULL,
    size      BIGINT NOT NULL,
    -- Whether the object, if it exists, is sure to have the digest.
    checked   BOOLEAN NOT NULL,
    condemned BOOLEAN NOT NULL DEFAULT FALSE,
    since     TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- Parts are an array, since foreign keys would have every commit lock the rows of its image.
CREATE TABLE archive_names (
    name         TEXT COLLATE "C" PRIMARY KEY,
    about        BYTEA NOT NULL,
    files        BYTEA NOT NULL,
    parts        TEXT[] COLLATE "C" NOT NULL,
    writer       TEXT NOT NULL,
    sequence     BIGINT NOT NULL,
    committed_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

CREATE TABLE archive_vouched (fingerprint TEXT PRIMARY KEY);

-- One row: the lease of the front that sweeps.
CREATE TABLE archive_sweep (holder TEXT NOT NULL, until TIMESTAMPTZ NOT NULL);
INSERT INTO archive_sweep (holder, until) VALUES ('', '-infinity');
