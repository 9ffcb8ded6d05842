-- Format 1 of records.db, which to_format_2.sql builds on. Columns are named as the fields of
-- pool_protocol.records.
CREATE TABLE leases (
    lease_id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    instance_id TEXT NOT NULL,
    run TEXT NOT NULL,
    image TEXT NOT NULL,
    image_id TEXT NOT NULL,
    granted_at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'open',
    cause TEXT NOT NULL DEFAULT '',
    ended_at REAL,
    allocate_seconds REAL NOT NULL DEFAULT 0,
    commands INTEGER NOT NULL DEFAULT 0,
    command_seconds REAL NOT NULL DEFAULT 0,
    evaluate_seconds REAL NOT NULL DEFAULT 0,
    patch_id TEXT,
    patch_at REAL,
    patch_printed INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    evaluation_id TEXT,
    events INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX leases_by_grant ON leases (granted_at);
CREATE INDEX leases_by_end ON leases (ended_at);
CREATE INDEX ungraded_leases ON leases (patch_id) WHERE outcome IS NULL;

CREATE TABLE patches (
    lease_id TEXT PRIMARY KEY REFERENCES leases ON DELETE CASCADE,
    patch TEXT NOT NULL
);

CREATE TABLE events (
    lease_id TEXT NOT NULL REFERENCES leases ON DELETE CASCADE,
    number INTEGER NOT NULL,
    kind TEXT NOT NULL,
    at REAL NOT NULL,
    seconds REAL NOT NULL,
    returncode INTEGER,
    timed_out INTEGER NOT NULL,
    oom_killed INTEGER NOT NULL,
    text TEXT NOT NULL,
    output TEXT NOT NULL,
    UNIQUE (lease_id, number)
);

-- In a trigger, so that a command costs the writer's thread one turn at Python's lock.
CREATE TRIGGER count_event AFTER INSERT ON events BEGIN
    UPDATE leases SET
        events = events + 1,
        commands = commands + (new.kind = 'exec'),
        command_seconds = command_seconds + (new.kind = 'exec') * new.seconds,
        evaluate_seconds = evaluate_seconds + (new.kind = 'evaluate') * new.seconds,
        allocate_seconds = allocate_seconds + (new.kind = 'allocate') * new.seconds
    WHERE lease_id = new.lease_id;
    -- A lease keeps its first 100 events and its last 400.
    DELETE FROM events
    WHERE lease_id = new.lease_id AND number = new.number - 400 AND number >= 100;
    -- A printed patch that more commands follow was only a look at the work so far.
    UPDATE leases SET
        patch_id = NULL, patch_at = NULL, patch_printed = 0, outcome = NULL, evaluation_id = NULL
    WHERE lease_id = new.lease_id AND patch_printed AND new.kind = 'exec';
END;

CREATE TABLE evaluations (
    evaluation_id TEXT PRIMARY KEY,
    lease_id TEXT,
    instance_id TEXT NOT NULL,
    run TEXT NOT NULL,
    image_id TEXT NOT NULL,
    patch_id TEXT NOT NULL,
    at REAL NOT NULL,
    seconds REAL NOT NULL,
    outcome TEXT NOT NULL,
    graded_by TEXT NOT NULL,
    returncode INTEGER NOT NULL,
    error TEXT NOT NULL,
    passed INTEGER,
    failed INTEGER
);
CREATE INDEX evaluations_by_time ON evaluations (at);
CREATE INDEX evaluations_by_patch ON evaluations (patch_id);

CREATE TABLE evidence (
    evaluation_id TEXT PRIMARY KEY REFERENCES evaluations ON DELETE CASCADE,
    body TEXT NOT NULL
);

CREATE TABLE intervals (
    step INTEGER NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (step, at)
);
