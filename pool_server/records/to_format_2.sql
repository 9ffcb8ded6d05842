-- From format 1 of records.db to format 2. A new file takes this step too.
ALTER TABLE leases ADD COLUMN task TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD COLUMN "group" TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD COLUMN labels TEXT NOT NULL DEFAULT '{}';
ALTER TABLE leases ADD COLUMN queue_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN pull_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN setup_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN start_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN file_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN diff_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN graded_apart_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN reward REAL;
ALTER TABLE leases ADD COLUMN fault TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD COLUMN fault_message TEXT NOT NULL DEFAULT '';
ALTER TABLE evaluations ADD COLUMN reward REAL NOT NULL DEFAULT 0;
ALTER TABLE evaluations ADD COLUMN of_a_rollout INTEGER NOT NULL DEFAULT 0;
-- An episode is a rollout, or an evaluation that ended and graded no rollout's patch.
ALTER TABLE leases ADD COLUMN episode INTEGER NOT NULL DEFAULT 0;

CREATE INDEX leases_by_run ON leases (run, granted_at);
DROP INDEX ungraded_leases;
CREATE INDEX leases_by_patch ON leases (patch_id);

-- Requests that got no lease.
CREATE TABLE refusals (
    at REAL NOT NULL,
    run TEXT NOT NULL,
    "group" TEXT NOT NULL,
    labels TEXT NOT NULL,
    task TEXT NOT NULL,
    fault TEXT NOT NULL,
    fault_message TEXT NOT NULL
);
CREATE INDEX refusals_by_time ON refusals (at);
CREATE INDEX refusals_by_run ON refusals (run, at);

CREATE TRIGGER count_other_work AFTER INSERT ON events
WHEN new.kind IN ('process', 'file', 'diff') BEGIN
    UPDATE leases SET
        commands = commands + (new.kind = 'process'),
        command_seconds = command_seconds + (new.kind = 'process') * new.seconds,
        file_seconds = file_seconds + (new.kind = 'file') * new.seconds,
        diff_seconds = diff_seconds + (new.kind = 'diff') * new.seconds
    WHERE lease_id = new.lease_id;
END;

CREATE TRIGGER forget_reward AFTER UPDATE OF outcome ON leases
WHEN new.outcome IS NULL AND new.reward IS NOT NULL BEGIN
    UPDATE leases SET reward = NULL, graded_apart_seconds = 0 WHERE lease_id = new.lease_id;
END;

UPDATE evaluations SET
    reward = coalesce(
        (SELECT json_extract(body, '$.reward') FROM evidence
         WHERE evidence.evaluation_id = evaluations.evaluation_id),
        outcome = 'resolved'
    ),
    of_a_rollout = EXISTS (
        SELECT 1 FROM leases WHERE kind = 'rollout' AND patch_id = evaluations.patch_id
        AND evaluations.run IN ('', leases.run)
    );

-- A patch that was rejected before it needed a container gets a row with no image.
INSERT INTO leases (
    lease_id, kind, instance_id, run, image, image_id, granted_at, state, ended_at, patch_id,
    patch_at, outcome, evaluation_id
)
SELECT evaluation_id, 'evaluation', instance_id, run, '', '', at, 'closed', at, patch_id, at,
    outcome, evaluation_id
FROM evaluations WHERE lease_id IS NULL AND NOT of_a_rollout;

-- Format 1 did not split the wait, so all of it counts as the start. It dated a grant before it.
UPDATE leases SET
    granted_at = coalesce(
        (SELECT min(at + seconds, coalesce(ended_at, at + seconds)) FROM events
         WHERE lease_id = leases.lease_id AND kind = 'allocate'),
        granted_at
    ),
    task = CASE WHEN instance_id GLOB '*__eval'
        THEN substr(instance_id, 1, length(instance_id) - 6) ELSE instance_id END,
    start_seconds = allocate_seconds,
    diff_seconds = (
        SELECT total(seconds) FROM events WHERE lease_id = leases.lease_id AND kind = 'diff'
    ),
    reward = coalesce(
        (SELECT reward FROM evaluations WHERE evaluation_id = leases.evaluation_id),
        outcome = 'resolved'
    ),
    fault = CASE state WHEN 'lost' THEN 'container_lost' WHEN 'expired' THEN 'lease_expired'
        ELSE '' END,
    fault_message = cause,
    episode = kind = 'rollout' OR coalesce(
        (SELECT NOT of_a_rollout FROM evaluations WHERE evaluation_id = leases.evaluation_id),
        state IN ('lost', 'expired')
    );
