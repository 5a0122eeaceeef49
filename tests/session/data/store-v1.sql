BEGIN TRANSACTION;
CREATE TABLE pantheon_artifacts (
        session TEXT NOT NULL, name TEXT NOT NULL, number BIGINT NOT NULL, chars BIGINT NOT NULL,
        utf8 BYTEA NOT NULL, PRIMARY KEY (session, name));
INSERT INTO "pantheon_artifacts" VALUES('s','long',0,4,X'74657874');
CREATE TABLE pantheon_events (
        session TEXT NOT NULL, number BIGINT NOT NULL, json TEXT NOT NULL,
        PRIMARY KEY (session, number));
INSERT INTO "pantheon_events" VALUES('s',0,'{"event":"run-start","agent":"a","session_id":"s","time":1700000000.0,"user":"ann","parent":null}');
INSERT INTO "pantheon_events" VALUES('s',1,'{"event":"setup","agent":"a","session_id":"s","time":1700000001.0,"instructions":"</pre></title><script>document.title = \"ran\"</script><img src=x>","tools":["edit"]}');
INSERT INTO "pantheon_events" VALUES('s',2,'{"event":"model-request","agent":"a","session_id":"s","time":1700000002.0,"messages":[{"kind":"user-prompt","content":"Look \u00e9"},{"kind":"image","media_type":"image/gif","data":"R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"}]}');
INSERT INTO "pantheon_events" VALUES('s',3,'{"event":"notice","agent":"a","session_id":"s","time":1700000003.0,"content":"</pre></title><script>document.title = \"ran\"</script><img src=x>"}');
INSERT INTO "pantheon_events" VALUES('s',4,'{"event":"text-delta","agent":"a","session_id":"s","time":1700000004.0,"text":"x"}');
INSERT INTO "pantheon_events" VALUES('s',5,'{"event":"model-response","agent":"a","session_id":"s","time":1700000005.0,"messages":[{"kind":"thinking","content":"Hm.","native":{"signature":"\u0000"}},{"kind":"text","content":"</pre></title><script>document.title = \"ran\"</script><img src=x>"},{"kind":"tool-call","call_id":"c1","tool_name":"edit","args":{"n":1208925819614629174706176,"</pre></title><script>document.title = \"ran\"</script><img src=x>":"</pre></title><script>document.title = \"ran\"</script><img src=x>"},"native":{"id":"x"}}],"images":[],"finish":"stop","model":"xai/m","origin":"o","usage":{"requests":1,"input_tokens":1200,"output_tokens":34,"cache_read_tokens":5,"cache_write_tokens":6},"seconds":1.5}');
INSERT INTO "pantheon_events" VALUES('s',6,'{"event":"approval-request","agent":"a","session_id":"s","time":1700000006.0,"call_id":"c1","tool_name":"edit","args":{},"preview":"</pre></title><script>document.title = \"ran\"</script><img src=x>","effect":"execute","toolset":""}');
INSERT INTO "pantheon_events" VALUES('s',7,'{"event":"approval-decision","agent":"a","session_id":"s","time":1700000007.0,"call_id":"c1","tool_name":"edit","approved":true,"args":{"n":1},"remember":true,"reason":"</pre></title><script>document.title = \"ran\"</script><img src=x>"}');
INSERT INTO "pantheon_events" VALUES('s',8,'{"event":"tool-start","agent":"a","session_id":"s","time":1700000008.0,"call_id":"c1","tool_name":"edit","args":{"n":1208925819614629174706176,"</pre></title><script>document.title = \"ran\"</script><img src=x>":"</pre></title><script>document.title = \"ran\"</script><img src=x>"},"native":{"id":"x"},"effect":"write","parent":null}');
INSERT INTO "pantheon_events" VALUES('s',9,'{"event":"tool-progress","agent":"a","session_id":"s","time":1700000009.0,"call_id":"c1","tool_name":"edit","text":"50%"}');
INSERT INTO "pantheon_events" VALUES('s',10,'{"event":"state","agent":"a","session_id":"s","time":1700000010.0,"key":"todo","value":[{"done":null}],"reminder":"Finish."}');
INSERT INTO "pantheon_events" VALUES('s',11,'{"event":"tool-result","agent":"a","session_id":"s","time":1700000011.0,"call_id":"c1","tool_name":"edit","outcome":"success","content":"</pre></title><script>document.title = \"ran\"</script><img src=x>","images":[{"media_type":"image/gif","data":"R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"}],"diff":"-old\n+<b>new\n","seconds":3.0,"parent":null}');
INSERT INTO "pantheon_events" VALUES('s',12,'{"event":"compaction","agent":"a","session_id":"s","time":1700000012.0,"messages":3,"summary":"</pre></title><script>document.title = \"ran\"</script><img src=x>","usage":{"requests":1,"input_tokens":1200,"output_tokens":34,"cache_read_tokens":5,"cache_write_tokens":6}}');
INSERT INTO "pantheon_events" VALUES('s',13,'{"event":"run-end","agent":"a","session_id":"s","time":1700000013.0,"status":"limit","content":"Bye","usage":{"requests":1,"input_tokens":1200,"output_tokens":34,"cache_read_tokens":5,"cache_write_tokens":6},"reason":"</pre></title><script>document.title = \"ran\"</script><img src=x>"}');
CREATE TABLE pantheon_sessions (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, owner TEXT, status TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        length BIGINT NOT NULL);
INSERT INTO "pantheon_sessions" VALUES('s','a','ann','limit',1.79819050282140469555e+09,1.79819050283584332466e+09,14);
CREATE INDEX pantheon_sessions_by_owner ON pantheon_sessions (owner);
COMMIT;
PRAGMA application_id = 1348562548;
PRAGMA user_version = 1;
