-- +goose Up

CREATE TABLE teams (
    name       TEXT PRIMARY KEY,
    -- Both are JSON. Profiles of null are all of them.
    profiles   TEXT NOT NULL DEFAULT 'null',
    quotas     TEXT NOT NULL DEFAULT '{}',
    created_at BIGINT NOT NULL DEFAULT 0,
    -- When it last revoked a key.
    revoked_at BIGINT NOT NULL DEFAULT 0,
    -- The row outlasts the team, so that no later one gets its name and with that its records.
    removed_at BIGINT NOT NULL DEFAULT 0
);
INSERT INTO teams (name, created_at) SELECT team, min(created_at) FROM keys GROUP BY team;
INSERT INTO teams (name) VALUES ('default') ON CONFLICT (name) DO NOTHING;

ALTER TABLE keys ADD COLUMN profiles TEXT NOT NULL DEFAULT 'null';
ALTER TABLE keys ADD COLUMN expires_at BIGINT NOT NULL DEFAULT 0;

-- Only an admin changes a template that an admin has built.
ALTER TABLE templates ADD COLUMN protected BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE templates SET protected = TRUE WHERE id IN (
    SELECT b.template FROM template_builds b
    WHERE b.team = 'default' AND b.principal IN ('admin', 'operator')
       OR EXISTS (SELECT 1 FROM keys k WHERE k.team = b.team AND k.principal = b.principal AND k.role = 'admin')
);

-- The limits in its profile, for quotas to add up. A node fills them in for the sandboxes that it takes over.
ALTER TABLE sandboxes ADD COLUMN milli_cpus BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN memory BIGINT NOT NULL DEFAULT 0;
-- The credentials, beside its creator's, that have been given its tokens, as JSON.
ALTER TABLE sandboxes ADD COLUMN holders TEXT NOT NULL DEFAULT 'null';

-- A sandbox that counts against its team's quotas while it starts or resumes.
CREATE TABLE reservations (
    sandbox    TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    node       TEXT NOT NULL,
    milli_cpus BIGINT NOT NULL,
    memory     BIGINT NOT NULL
);

-- What a principal's sandboxes used in the hour that starts at that time.
CREATE TABLE usage_hours (
    team                 TEXT NOT NULL,
    hour                 BIGINT NOT NULL,
    principal            TEXT NOT NULL,
    sandbox_seconds      DOUBLE PRECISION NOT NULL,
    cpu_seconds          DOUBLE PRECISION NOT NULL,
    memory_gib_seconds   DOUBLE PRECISION NOT NULL,
    reserved_gib_seconds DOUBLE PRECISION NOT NULL,
    egress_bytes         BIGINT NOT NULL,
    PRIMARY KEY (team, hour, principal)
);
