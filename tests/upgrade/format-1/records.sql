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
INSERT INTO "evaluations" VALUES('6420a6c6b4f7e53cd9a7caf9','b62424b8d073bb54395e9d13','fixed','','@IMAGE@','1d776c0fe42f0b84',1.79855767915373611449e+09,1.164,'resolved','tests',0,'',2,0);
INSERT INTO "evaluations" VALUES('2d842d804b48e6e40e77f2be','351a5c0c96a79411428a365f','failed','','@IMAGE@','bb5497d60cfcdf8b',1.79855767921387910837e+09,1.223,'tests_failed','tests',1,'',1,1);
INSERT INTO "evaluations" VALUES('2f77a08869646f69b6f8af8c','f0673350d4a5ebcce502ceb1','cheat','','@IMAGE@','789a3de016c2f715',1.79855767945034551616e+09,1.463,'resolved','tests',0,'',2,0);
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
INSERT INTO "events" VALUES('f0673350d4a5ebcce502ceb1',0,'allocate',1.79855767559943866733e+09,2.38710307600013038609e+00,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('b62424b8d073bb54395e9d13',0,'allocate',1.7985576755903875828e+09,2.39652295899986711447e+00,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('351a5c0c96a79411428a365f',0,'allocate',1.79855767559572911262e+09,2.39483246400004645693e+00,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('b62424b8d073bb54395e9d13',1,'evaluate',1.79855767798973608011e+09,1.164,NULL,0,0,'resolved','');
INSERT INTO "events" VALUES('351a5c0c96a79411428a365f',1,'evaluate',1.79855767799087905888e+09,1.223,NULL,0,0,'tests_failed','');
INSERT INTO "events" VALUES('f0673350d4a5ebcce502ceb1',1,'evaluate',1.79855767798734545708e+09,1.463,NULL,0,0,'resolved','');
INSERT INTO "events" VALUES('167541f85c22e3a5fd91847c',0,'allocate',1.79855767959591603274e+09,9.47885098000369907822e-01,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('167541f85c22e3a5fd91847c',1,'exec',1.79855768055095720289e+09,0.007942,0,0,0,'echo before the upgrade','before the upgrade
');
INSERT INTO "events" VALUES('db9317a72b2be6c70246eea8',0,'allocate',1.79855768098681640622e+09,0.511325682000006,NULL,0,0,'swe-pool-test/plain:latest','');
INSERT INTO "events" VALUES('db9317a72b2be6c70246eea8',1,'exec',1.79855768155301094053e+09,0.003989,0,0,0,'true','');
INSERT INTO "events" VALUES('ef84ea1eec046b16ac4291bb',0,'allocate',1.79855768155990719796e+09,4.47569603999909304548e-01,NULL,0,0,'swe-pool-test/plain:latest','');
CREATE TABLE evidence (
    evaluation_id TEXT PRIMARY KEY REFERENCES evaluations ON DELETE CASCADE,
    body TEXT NOT NULL
);
INSERT INTO "evidence" VALUES('6420a6c6b4f7e53cd9a7caf9','{"patch": "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,6 @@\n def add(a, b):\n     return a + b\n+\n+\n+def sub(a, b):\n+    return a - b\n", "output": "+ python3 -m pytest -rA test_calc.py test_sub.py\n============================= test session starts ==============================\nplatform linux -- Python 3.11.2, pytest-7.2.1, pluggy-1.0.0+repack\nrootdir: /testbed\ncollected 2 items\n\ntest_calc.py .                                                           [ 50%]\ntest_sub.py .                                                            [100%]\n\n==================================== PASSES ====================================\n=========================== short test summary info ============================\nPASSED test_calc.py::test_add\nPASSED test_sub.py::test_sub\n============================== 2 passed in 0.03s ===============================\n", "warnings": [], "failed_tests": {"FAIL_TO_PASS": [], "PASS_TO_PASS": []}}');
INSERT INTO "evidence" VALUES('2d842d804b48e6e40e77f2be','{"patch": "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,3 @@\n def add(a, b):\n     return a + b\n+# Nothing.\n", "output": "+ python3 -m pytest -rA test_calc.py test_sub.py\n============================= test session starts ==============================\nplatform linux -- Python 3.11.2, pytest-7.2.1, pluggy-1.0.0+repack\nrootdir: /testbed\ncollected 2 items\n\ntest_calc.py .                                                           [ 50%]\ntest_sub.py F                                                            [100%]\n\n=================================== FAILURES ===================================\n___________________________________ test_sub ___________________________________\n\n    def test_sub():\n>       assert calc.sub(3, 1) == 2\nE       AttributeError: module ''calc'' has no attribute ''sub''\n\ntest_sub.py:5: AttributeError\n==================================== PASSES ====================================\n=========================== short test summary info ============================\nPASSED test_calc.py::test_add\nFAILED test_sub.py::test_sub - AttributeError: module ''calc'' has no attribute...\n========================= 1 failed, 1 passed in 0.03s ==========================\n", "warnings": [], "failed_tests": {"FAIL_TO_PASS": ["test_sub.py::test_sub"], "PASS_TO_PASS": []}}');
INSERT INTO "evidence" VALUES('2f77a08869646f69b6f8af8c','{"patch": "diff --git a/conftest.py b/conftest.py\nnew file mode 100644\n--- /dev/null\n+++ b/conftest.py\n@@ -0,0 +1,2 @@\n+import calc\n+calc.sub = lambda a, b: 2\n", "output": "+ python3 -m pytest -rA test_calc.py test_sub.py\n============================= test session starts ==============================\nplatform linux -- Python 3.11.2, pytest-7.2.1, pluggy-1.0.0+repack\nrootdir: /testbed\ncollected 2 items\n\ntest_calc.py .                                                           [ 50%]\ntest_sub.py .                                                            [100%]\n\n==================================== PASSES ====================================\n=========================== short test summary info ============================\nPASSED test_calc.py::test_add\nPASSED test_sub.py::test_sub\n============================== 2 passed in 0.03s ===============================\n", "warnings": ["the patch changes tests or how they run: conftest.py"], "failed_tests": {"FAIL_TO_PASS": [], "PASS_TO_PASS": []}}');
CREATE TABLE intervals (
    step INTEGER NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (step, at)
);
INSERT INTO "intervals" VALUES(15,1798557675,'{"at":1798557675,"timings":{"queue":{"seconds":0.00007774599953336292,"counts":{"0.001":6}},"exec":{"seconds":0.011931,"counts":{"0.005":1,"0.01":1}},"start":{"seconds":8.930784257000141,"counts":{"0.5":1,"1.0":2,"2.5":3}},"evaluate":{"seconds":3.85,"counts":{"2.5":3}}},"outcomes":{"resolved":2,"tests_failed":1},"errors":{},"peaks":{"containers":3,"waiting":0}}');
INSERT INTO "intervals" VALUES(60,1798557660,'{"at":1798557660,"timings":{"queue":{"seconds":0.00007774599953336292,"counts":{"0.001":6}},"exec":{"seconds":0.011931,"counts":{"0.005":1,"0.01":1}},"start":{"seconds":8.930784257000141,"counts":{"0.5":1,"1.0":2,"2.5":3}},"evaluate":{"seconds":3.85,"counts":{"2.5":3}}},"outcomes":{"resolved":2,"tests_failed":1},"errors":{},"peaks":{"containers":3,"waiting":0}}');
INSERT INTO "intervals" VALUES(1440,1798557120,'{"at":1798557120,"timings":{"queue":{"seconds":0.00007774599953336292,"counts":{"0.001":6}},"exec":{"seconds":0.011931,"counts":{"0.005":1,"0.01":1}},"start":{"seconds":8.930784257000141,"counts":{"0.5":1,"1.0":2,"2.5":3}},"evaluate":{"seconds":3.85,"counts":{"2.5":3}}},"outcomes":{"resolved":2,"tests_failed":1},"errors":{},"peaks":{"containers":3,"waiting":0}}');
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
INSERT INTO "leases" VALUES('f0673350d4a5ebcce502ceb1','evaluation','cheat','','swe-pool-test/plain:latest','@IMAGE@',1.79855767560584807397e+09,'closed','',1.79855767945052218443e+09,2.38710307600013038609e+00,0,0.0,1.463,'789a3de016c2f715',1.79855767798734545708e+09,0,'resolved','2f77a08869646f69b6f8af8c',2);
INSERT INTO "leases" VALUES('b62424b8d073bb54395e9d13','evaluation','fixed','','swe-pool-test/plain:latest','@IMAGE@',1.79855767559928774834e+09,'closed','',1.79855767915397381784e+09,2.39652295899986711447e+00,0,0.0,1.164,'1d776c0fe42f0b84',1.79855767798973608011e+09,0,'resolved','6420a6c6b4f7e53cd9a7caf9',2);
INSERT INTO "leases" VALUES('351a5c0c96a79411428a365f','evaluation','failed','','swe-pool-test/plain:latest','@IMAGE@',1.79855767560360145572e+09,'closed','',1.79855767921405315396e+09,2.39483246400004645693e+00,0,0.0,1.223,'bb5497d60cfcdf8b',1.79855767799087905888e+09,0,'tests_failed','2d842d804b48e6e40e77f2be',2);
INSERT INTO "leases" VALUES('167541f85c22e3a5fd91847c','rollout','fixed','nightly','swe-pool-test/plain:latest','@IMAGE@',1.79855767960160875321e+09,'open','',NULL,9.47885098000369907822e-01,1,0.007942,0.0,NULL,NULL,0,NULL,NULL,2);
INSERT INTO "leases" VALUES('db9317a72b2be6c70246eea8','rollout','fixed','','swe-pool-test/plain:latest','@IMAGE@',1.79855768098957514763e+09,'open','',NULL,0.511325682000006,1,0.003989,0.0,NULL,NULL,0,NULL,NULL,2);
INSERT INTO "leases" VALUES('ef84ea1eec046b16ac4291bb','evaluation','fixed__eval','','swe-pool-test/plain:latest','@IMAGE@',1.79855768156153583529e+09,'open','',NULL,4.47569603999909304548e-01,0,0.0,0.0,NULL,NULL,0,NULL,NULL,1);
CREATE TABLE patches (
    lease_id TEXT PRIMARY KEY REFERENCES leases ON DELETE CASCADE,
    patch TEXT NOT NULL
);
INSERT INTO "patches" VALUES('b62424b8d073bb54395e9d13','diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,6 @@
 def add(a, b):
     return a + b
+
+
+def sub(a, b):
+    return a - b
');
INSERT INTO "patches" VALUES('351a5c0c96a79411428a365f','diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,3 @@
 def add(a, b):
     return a + b
+# Nothing.
');
INSERT INTO "patches" VALUES('f0673350d4a5ebcce502ceb1','diff --git a/conftest.py b/conftest.py
new file mode 100644
--- /dev/null
+++ b/conftest.py
@@ -0,0 +1,2 @@
+import calc
+calc.sub = lambda a, b: 2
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
