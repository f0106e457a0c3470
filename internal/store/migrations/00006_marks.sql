-- +goose Up

-- What the three-way rule knows, as JSON.
ALTER TABLE sandboxes ADD COLUMN marks TEXT NOT NULL DEFAULT '{}';
ALTER TABLE snapshots ADD COLUMN marks TEXT NOT NULL DEFAULT '{}';
ALTER TABLE volumes ADD COLUMN private BOOLEAN NOT NULL DEFAULT FALSE;
