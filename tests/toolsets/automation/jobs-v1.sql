BEGIN TRANSACTION;
CREATE TABLE folders (
    job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, state TEXT NOT NULL);
INSERT INTO "folders" VALUES('4e5f6a7b','{"files": {"a.txt": [1, 2]}, "digests": {}, "unclear": {}, "inputs": [], "outputs": [], "held": [], "follow_ups": 0}');
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, user TEXT, session TEXT NOT NULL, task TEXT NOT NULL,
    origin TEXT NOT NULL, rights TEXT NOT NULL, due REAL, problem TEXT, cancelled REAL);
INSERT INTO "jobs" VALUES('0a1b2c3d','maya','chat','{"command": null, "prompt": "Check the logs.", "minutes": null, "cron": "0 9 * * 1-5", "timezone": "Europe/Berlin", "watched": null, "ignore": [], "timeout_minutes": 60}','{"agent": "pantheon", "platform": "cli", "choices": {"model": null, "agent": null, "toolsets": ["+automation"], "disabled_toolsets": [], "sandbox": false}, "folder": null}','{"place": "LocalHost(''/project'')", "workspace": "/project", "tools": {"read_file": "LocalHost(''/project'')"}, "policies": [{"ask": ["write"], "deny": [], "allow": []}], "approved": false}',1800000000.0,NULL,NULL);
INSERT INTO "jobs" VALUES('4e5f6a7b',NULL,'chat','{"command": "make", "prompt": null, "minutes": null, "cron": null, "timezone": null, "watched": "/project/in", "ignore": [], "timeout_minutes": 60}','{"agent": "builder", "platform": null, "choices": null, "folder": null}','{"place": "LocalHost(''/project'')", "workspace": "/project", "tools": {"read_file": "LocalHost(''/project'')"}, "policies": [{"ask": ["write"], "deny": [], "allow": []}], "approved": false}',NULL,NULL,NULL);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    status TEXT NOT NULL, started REAL NOT NULL, owed INTEGER NOT NULL DEFAULT 0,
    output TEXT NOT NULL DEFAULT '', trace TEXT NOT NULL DEFAULT '');
INSERT INTO "runs" VALUES(1,'0a1b2c3d','done',1.79819193039444446559e+09,1,'All is well.','agent: pantheon
');
CREATE INDEX runs_by_job ON runs (job, number);
CREATE INDEX runs_owed ON runs (job, number) WHERE owed;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
PRAGMA application_id = 1348562506;
PRAGMA user_version = 1;
