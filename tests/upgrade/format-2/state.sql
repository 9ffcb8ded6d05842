BEGIN TRANSACTION;
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, digest BLOB NOT NULL, at REAL NOT NULL,
    status INTEGER, packed INTEGER, body BLOB
);
CREATE TABLE facts (key TEXT PRIMARY KEY, used_at REAL NOT NULL, value BLOB NOT NULL);
CREATE TABLE images (
    name TEXT PRIMARY KEY, id TEXT NOT NULL, size INTEGER NOT NULL, used_at REAL NOT NULL
);
CREATE TABLE leases (id TEXT PRIMARY KEY, record TEXT NOT NULL, ended_at REAL);
INSERT INTO "leases" VALUES('fb8200513de02991685a19ff','{"terms":{"id":"fb8200513de02991685a19ff","image":"swe-pool-test/plain:latest","blueprint":{"spec":{"image":"@IMAGE@","network":"none","memory":8589934592,"cpus":4.0,"env":[],"allow":[],"may_open":false},"cwd":"/testbed","lineage":["@IMAGE@"],"steps":[],"needs_base":true,"own_command":false,"preparation":[]},"graded_in":{"cwd":"/testbed","env":null,"network":null,"allow":null,"time_limit":null,"memory":null,"cpus":null,"setup":null,"hide_future":false,"prepare":null,"prepare_grading":null,"hide_future_first":null,"image":"@IMAGE@","build":null,"user":null,"grading_network":null},"evaluation_blueprint":{"spec":{"image":"@IMAGE@","network":"public","memory":8589934592,"cpus":4.0,"env":[],"allow":[],"may_open":false},"cwd":"/testbed","lineage":["@IMAGE@"],"steps":[],"needs_base":true,"own_command":false,"preparation":[]},"parked":null,"submitted":null,"cache_key":"@IMAGE@","ttl":900.0,"instance_id":"live","run":"old","env":{},"guards":[],"for_evaluation":false,"idempotency_key":"7be3b5578ae9ae371d7a766ecb465704","granted_at":1798571351.8233938,"port":null,"secret":"","phase":"fresh","cause":""},"state":{"name":"@ROLLOUT@","id":"b01c75cc50e8710075a03bb86e8cae01cb2aefe7fcd1fc20c0516c420c0ea7ff","running":true,"image_id":"@IMAGE@","addresses":[],"out_of_memory":false,"reason":"it was stopped from outside the pool","ended_inside":false,"killed_at":0.0},"blueprint":{"spec":{"image":"@IMAGE@","network":"none","memory":8589934592,"cpus":4.0,"env":[],"allow":[],"may_open":false},"cwd":"/testbed","lineage":["@IMAGE@"],"steps":[],"needs_base":true,"own_command":false,"preparation":[]}}',NULL);
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('pool_name','@POOL@');
CREATE TABLE sessions (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE INDEX calls_with_a_body ON calls (id) WHERE body IS NOT NULL;
COMMIT;
PRAGMA user_version = 2;
