-- +goose Up

CREATE TABLE baselines (
    team      TEXT NOT NULL,
    principal TEXT NOT NULL,
    revision  BIGINT NOT NULL,
    baseline  TEXT NOT NULL,
    PRIMARY KEY (team, principal)
);
