-- +goose Up

CREATE TABLE templates (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    name       TEXT NOT NULL,
    -- Other teams may use a public one.
    public     BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (team, name)
);

CREATE TABLE template_builds (
    id          TEXT PRIMARY KEY,
    template    TEXT NOT NULL,
    team        TEXT NOT NULL,
    principal   TEXT NOT NULL,
    status      TEXT NOT NULL,
    -- The tags that it takes when it succeeds, as JSON.
    tags        TEXT NOT NULL,
    cpus        REAL NOT NULL,
    memory      BIGINT NOT NULL,
    reason      TEXT NOT NULL,
    failed_step TEXT NOT NULL,
    -- Its layers and settings, as JSON. It is empty unless the build has a tag.
    result      TEXT NOT NULL,
    size        BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    updated_at  BIGINT NOT NULL
);
CREATE INDEX template_builds_by_template ON template_builds (template, created_at);

CREATE TABLE template_tags (
    template   TEXT NOT NULL,
    tag        TEXT NOT NULL,
    build      TEXT NOT NULL,
    team       TEXT NOT NULL,
    principal  TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (template, tag)
);
