-- +goose Up

-- SQLite's REAL has eight bytes, and PostgreSQL's four.
ALTER TABLE template_builds ALTER cpus TYPE DOUBLE PRECISION, ALTER id TYPE TEXT COLLATE "C";

-- Lists are in the order of bytes, as in SQLite and Go, whatever the database's locale.
ALTER TABLE baselines ALTER principal TYPE TEXT COLLATE "C";
ALTER TABLE keys ALTER id TYPE TEXT COLLATE "C";
ALTER TABLE sandboxes ALTER id TYPE TEXT COLLATE "C";
ALTER TABLE secrets ALTER name TYPE TEXT COLLATE "C";
ALTER TABLE sessions ALTER id TYPE TEXT COLLATE "C";
ALTER TABLE snapshots ALTER id TYPE TEXT COLLATE "C";
ALTER TABLE teams ALTER name TYPE TEXT COLLATE "C";
ALTER TABLE template_tags ALTER tag TYPE TEXT COLLATE "C";
ALTER TABLE templates ALTER name TYPE TEXT COLLATE "C";
ALTER TABLE usage_hours ALTER team TYPE TEXT COLLATE "C", ALTER principal TYPE TEXT COLLATE "C";
ALTER TABLE volumes ALTER name TYPE TEXT COLLATE "C";

-- Token buckets. Taking one waits for no disk, and a crash of the database fills them all.
CREATE UNLOGGED TABLE rates (
    team       TEXT NOT NULL,
    resource   TEXT NOT NULL,
    role       TEXT NOT NULL,
    per_minute DOUBLE PRECISION NOT NULL,
    tokens     DOUBLE PRECISION NOT NULL,
    counted_at TIMESTAMPTZ NOT NULL,
    -- Whether the last call got a token.
    granted    BOOLEAN NOT NULL,
    PRIMARY KEY (team, resource, role)
);
