-- +goose Up
-- These matter only in a cluster.
-- The key of its tokens and handles, sealed. It is empty where they come of the deployment's key.
ALTER TABLE sandboxes ADD COLUMN token_key TEXT NOT NULL DEFAULT '';
-- Set while one that counts as running is in storage, on its way to another worker.
ALTER TABLE sandboxes ADD COLUMN moving BOOLEAN NOT NULL DEFAULT FALSE;
