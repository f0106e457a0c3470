-- +goose Up
-- The image that every worker uses for one version of a built-in template's recipe.
CREATE TABLE built_in_images (
    recipe   TEXT PRIMARY KEY,
    name     TEXT NOT NULL,
    -- Empty until it has been built.
    digest   TEXT NOT NULL,
    size     BIGINT NOT NULL,
    -- The worker that builds it or sends it to the storage. Its lease ends with it.
    holder   BIGINT REFERENCES workers ON DELETE SET NULL,
    asked_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- Where a build runs, and what its worker needs for as long as it does.
ALTER TABLE template_builds
    ADD COLUMN epoch     BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN things    TEXT NOT NULL DEFAULT '[]',
    ADD COLUMN by_admin  BOOLEAN NOT NULL DEFAULT FALSE,
    ADD COLUMN cancelled BOOLEAN NOT NULL DEFAULT FALSE,
    ADD COLUMN log_lines BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN log_size  BIGINT NOT NULL DEFAULT 0,
    -- The size of each of its result's layers, by name.
    ADD COLUMN layers    JSONB NOT NULL DEFAULT '{}';
CREATE INDEX template_builds_running ON template_builds (epoch) WHERE status = 'building';

CREATE TABLE build_logs (
    build  TEXT NOT NULL REFERENCES template_builds ON DELETE CASCADE,
    number BIGINT NOT NULL,
    line   BYTEA NOT NULL,
    PRIMARY KEY (build, number)
);

-- An offer to take the files of a COPY. It outlasts its token, and keeps those files in the storage.
CREATE TABLE build_uploads (
    token_hash TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    offer      BYTEA NOT NULL,
    used       BOOLEAN NOT NULL DEFAULT FALSE,
    offered_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE INDEX build_uploads_by_owner ON build_uploads (owner, offered_at);
CREATE INDEX build_uploads_by_name ON build_uploads (name);

-- An image from a file.
CREATE TABLE imported_images (
    reference TEXT PRIMARY KEY,
    config    BYTEA NOT NULL,
    layers    TEXT[] NOT NULL,
    used_at   TIMESTAMPTZ NOT NULL DEFAULT now()
);
