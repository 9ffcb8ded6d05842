BEGIN TRANSACTION;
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
INSERT INTO "evaluations" VALUES('7555d0f016b1294b9d1d5cc5','c773a4dc0872c633c52ec4e8','apart','old','@IMAGE@','fa42d5ac1b3795f6',1.79857132806767511367e+09,1.734,'tests_failed','tests',1,'',0,1);
INSERT INTO "evaluations" VALUES('7b1089a3f746cb03effe4ba2','b8aa074337d1a72868e9f5ed','submitted','old','@IMAGE@','6c20461ced1d8788',1.79857134128222751617e+09,8.195,'resolved','tests',0,'',1,0);
INSERT INTO "evaluations" VALUES('658869c9140a83d89706212f',NULL,'empty','old','','e6ddc336491ef913',1.79857134138197040556e+09,0.02,'patch_rejected','exit_code',-1,'the patch is empty',NULL,NULL);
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
INSERT INTO "events" VALUES('f824e771bdce3f95157b9dc5',0,'allocate',1.79857129865616536135e+09,1.25338485309998759476e+01,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('f824e771bdce3f95157b9dc5',1,'exec',1.79857131121221232414e+09,0.078441,0,0,0,'echo wrong > answer','');
INSERT INTO "events" VALUES('f824e771bdce3f95157b9dc5',2,'diff',1.79857131133171677592e+09,1.55171950800013291882e+00,0,0,0,'a patch of 121 characters','');
INSERT INTO "events" VALUES('c773a4dc0872c633c52ec4e8',0,'allocate',1.79857131294498395921e+09,1.09674738010003238743e+01,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('c773a4dc0872c633c52ec4e8',1,'evaluate',1.79857132633367514606e+09,1.734,NULL,0,0,'tests_failed','');
INSERT INTO "events" VALUES('b8aa074337d1a72868e9f5ed',0,'allocate',1.79857132817995190622e+09,4.01523852399986935779e+00,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('b8aa074337d1a72868e9f5ed',1,'exec',1.79857133222167396547e+09,0.035098,0,0,0,'echo right > answer','');
INSERT INTO "events" VALUES('b8aa074337d1a72868e9f5ed',2,'diff',1.79857133226520180709e+09,7.31709384000168938655e-01,0,0,0,'a patch of 121 characters','');
INSERT INTO "events" VALUES('b8aa074337d1a72868e9f5ed',3,'evaluate',1.79857133308722758296e+09,8.195,NULL,0,0,'resolved','');
INSERT INTO "events" VALUES('c900a051c2369939d4143fcf',0,'allocate',1.79857134139969134325e+09,8.26934629299967127735e+00,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('fb8200513de02991685a19ff',0,'allocate',1.7985713517374520301e+09,4.31064424399983181501e+00,NULL,0,0,'swe-pool-test/plain:latest','');
CREATE TABLE evidence (
    evaluation_id TEXT PRIMARY KEY REFERENCES evaluations ON DELETE CASCADE,
    body TEXT NOT NULL
);
INSERT INTO "evidence" VALUES('7555d0f016b1294b9d1d5cc5','{"patch": "diff --git a/answer b/answer\nnew file mode 100644\nindex 0000000..8e933d0\n--- /dev/null\n+++ b/answer\n@@ -0,0 +1 @@\n+wrong\n", "reward": 0.0, "guards": ["protect_tests"], "output": "FAILED tests/test_a.py::test_fixed\n", "warnings": [], "failed_tests": {"FAIL_TO_PASS": ["tests/test_a.py::test_fixed"], "PASS_TO_PASS": []}}');
INSERT INTO "evidence" VALUES('7b1089a3f746cb03effe4ba2','{"patch": "diff --git a/answer b/answer\nnew file mode 100644\nindex 0000000..c376d89\n--- /dev/null\n+++ b/answer\n@@ -0,0 +1 @@\n+right\n", "reward": 1.0, "guards": ["hide_future", "protect_tests"], "output": "PASSED tests/test_a.py::test_fixed\n", "warnings": [], "failed_tests": {"FAIL_TO_PASS": [], "PASS_TO_PASS": []}}');
INSERT INTO "evidence" VALUES('658869c9140a83d89706212f','{"patch": "", "reward": 0.0, "guards": ["protect_tests"], "output": "the patch is empty", "warnings": [], "failed_tests": {}}');
CREATE TABLE intervals (
    step INTEGER NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (step, at)
);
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
INSERT INTO "leases" VALUES('f824e771bdce3f95157b9dc5','rollout','apart','old','swe-pool-test/plain:latest','@IMAGE@',1.7985713111868770123e+09,'closed','',1.79857131290443706512e+09,1.25338485309998759476e+01,1,0.078441,0.0,'fa42d5ac1b3795f6',1.79857131288343620304e+09,0,'tests_failed','7555d0f016b1294b9d1d5cc5',3);
INSERT INTO "leases" VALUES('c773a4dc0872c633c52ec4e8','evaluation','apart__eval','old','swe-pool-test/plain:latest','@IMAGE@',1.79857131298241853709e+09,'closed','',1.79857132811115932469e+09,1.09674738010003238743e+01,0,0.0,1.734,'fa42d5ac1b3795f6',1.79857132633367514606e+09,0,'tests_failed','7555d0f016b1294b9d1d5cc5',2);
INSERT INTO "leases" VALUES('b8aa074337d1a72868e9f5ed','rollout','submitted','old','swe-pool-test/plain:latest','@IMAGE@',1.79857132823154091836e+09,'closed','',1.79857134128732872014e+09,4.01523852399986935779e+00,1,0.035098,8.195,'6c20461ced1d8788',1.79857133308722758296e+09,0,'resolved','7b1089a3f746cb03effe4ba2',4);
INSERT INTO "leases" VALUES('c900a051c2369939d4143fcf','rollout','expired','old','swe-pool-test/plain:latest','@IMAGE@',1.7985713414310097694e+09,'expired','',1.7985713503273909092e+09,8.26934629299967127735e+00,0,0.0,0.0,NULL,NULL,0,NULL,NULL,1);
INSERT INTO "leases" VALUES('fb8200513de02991685a19ff','rollout','live','old','swe-pool-test/plain:latest','@IMAGE@',1.79857135182339382168e+09,'open','',NULL,4.31064424399983181501e+00,0,0.0,0.0,NULL,NULL,0,NULL,NULL,1);
CREATE TABLE patches (
    lease_id TEXT PRIMARY KEY REFERENCES leases ON DELETE CASCADE,
    patch TEXT NOT NULL
);
INSERT INTO "patches" VALUES('f824e771bdce3f95157b9dc5','diff --git a/answer b/answer
new file mode 100644
index 0000000..8e933d0
--- /dev/null
+++ b/answer
@@ -0,0 +1 @@
+wrong
');
INSERT INTO "patches" VALUES('c773a4dc0872c633c52ec4e8','diff --git a/answer b/answer
new file mode 100644
index 0000000..8e933d0
--- /dev/null
+++ b/answer
@@ -0,0 +1 @@
+wrong
');
INSERT INTO "patches" VALUES('b8aa074337d1a72868e9f5ed','diff --git a/answer b/answer
new file mode 100644
index 0000000..c376d89
--- /dev/null
+++ b/answer
@@ -0,0 +1 @@
+right
');
CREATE INDEX leases_by_grant ON leases (granted_at);
CREATE INDEX leases_by_end ON leases (ended_at);
CREATE INDEX ungraded_leases ON leases (patch_id) WHERE outcome IS NULL;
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
CREATE INDEX evaluations_by_time ON evaluations (at);
CREATE INDEX evaluations_by_patch ON evaluations (patch_id);
COMMIT;
PRAGMA user_version = 1;
