-- +goose Up
-- What a team's running and paused sandboxes add up to, so that a quota need not read them all.
-- It is in shards, since a change holds its row until the commit is on disk.
CREATE TABLE sandbox_counts (
    team       TEXT NOT NULL,
    shard      INTEGER NOT NULL,
    running    BIGINT NOT NULL,
    kept       BIGINT NOT NULL,
    milli_cpus NUMERIC NOT NULL,
    memory     NUMERIC NOT NULL,
    PRIMARY KEY (team, shard)
) WITH (fillfactor = 30);

-- +goose StatementBegin
CREATE FUNCTION count_sandbox(b sandboxes, sign INTEGER) RETURNS VOID LANGUAGE plpgsql AS $$
DECLARE
    runs INTEGER := CASE WHEN b.state = 'running' THEN sign ELSE 0 END;
BEGIN
    INSERT INTO sandbox_counts AS c VALUES (b.team, hashtext(b.id) & 127, runs, sign, runs * b.milli_cpus, runs * b.memory)
    ON CONFLICT (team, shard) DO UPDATE SET running = c.running + excluded.running, kept = c.kept + excluded.kept,
        milli_cpus = c.milli_cpus + excluded.milli_cpus, memory = c.memory + excluded.memory;
END
$$;

CREATE FUNCTION recount_sandbox() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM sandbox_counts;
    END IF;
    IF OLD.state <> 'ended' THEN
        PERFORM count_sandbox(OLD, -1);
    END IF;
    IF NEW.state <> 'ended' THEN
        PERFORM count_sandbox(NEW, 1);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER count_added AFTER INSERT ON sandboxes FOR EACH ROW EXECUTE FUNCTION recount_sandbox();
CREATE TRIGGER count_removed AFTER DELETE ON sandboxes FOR EACH ROW WHEN (OLD.state <> 'ended') EXECUTE FUNCTION recount_sandbox();
CREATE TRIGGER count_emptied AFTER TRUNCATE ON sandboxes EXECUTE FUNCTION recount_sandbox();
CREATE TRIGGER count_changed AFTER UPDATE ON sandboxes FOR EACH ROW
    WHEN ((OLD.team, OLD.state, OLD.milli_cpus, OLD.memory) <> (NEW.team, NEW.state, NEW.milli_cpus, NEW.memory))
    EXECUTE FUNCTION recount_sandbox();

SELECT count(count_sandbox(sandboxes, 1)::TEXT) FROM sandboxes WHERE state <> 'ended';

-- One row, which rises with each change to a team or a secret.
CREATE TABLE changes (count BIGINT NOT NULL);
INSERT INTO changes VALUES (1);

-- +goose StatementBegin
CREATE FUNCTION count_change() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    UPDATE changes SET count = count + 1;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- They wait for the commit, so that the row's lock is the last that any transaction takes. Locking a team changes nothing.
CREATE CONSTRAINT TRIGGER count_change AFTER INSERT OR UPDATE OR DELETE ON secrets INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION count_change();
CREATE CONSTRAINT TRIGGER count_change AFTER UPDATE ON teams INITIALLY DEFERRED FOR EACH ROW WHEN (OLD IS DISTINCT FROM NEW) EXECUTE FUNCTION count_change();
