-- +goose Up
-- One run of a worker, from its enrolment until it leaves or is given up.
CREATE TABLE workers (
    epoch   BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name    TEXT NOT NULL,
    address TEXT NOT NULL UNIQUE,
    run     TEXT NOT NULL,
    seen_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    -- The digest of the last use that it added, by which a repeat is known.
    used    TEXT NOT NULL DEFAULT ''
);

-- What a front has let a worker have of a team, beside what its sandboxes' rows name.
CREATE TABLE grants (
    epoch BIGINT NOT NULL REFERENCES workers ON DELETE CASCADE,
    team  TEXT NOT NULL,
    thing TEXT NOT NULL,
    until TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (epoch, team, thing)
);

-- The worker that a call with an Idempotency-Key is under way on.
CREATE TABLE requests (
    team      TEXT NOT NULL,
    principal TEXT NOT NULL,
    key       TEXT NOT NULL,
    epoch     BIGINT NOT NULL REFERENCES workers ON DELETE CASCADE,
    pinned_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    PRIMARY KEY (team, principal, key)
);

-- The numbers of its worker's last writes of its state, network, marks and holders, so that one which comes late changes nothing.
-- It is NULL from a claim until the worker has read the row.
ALTER TABLE sandboxes ADD COLUMN revisions BIGINT[] DEFAULT '{0,0,0,0}';

-- A sandbox that no worker has is of no epoch above zero.
CREATE INDEX sandboxes_by_epoch ON sandboxes (epoch, team) WHERE state <> 'ended';
CREATE INDEX sandboxes_moving ON sandboxes (id) WHERE moving AND state = 'running';
CREATE INDEX sandboxes_by_end ON sandboxes (state, end_at);
