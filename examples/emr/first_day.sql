-- A clinic's database in SQLite, with made-up people. docs/guides/nightly-database.md makes a merged source of it.
CREATE TABLE person (
    person_id INTEGER PRIMARY KEY, name TEXT, birthdate DATE, date_changed DATETIME, voided BOOLEAN NOT NULL DEFAULT 0
);
CREATE TABLE visit (
    visit_id INTEGER PRIMARY KEY, person_id INTEGER REFERENCES person, started DATETIME, date_changed DATETIME
);
CREATE TABLE obs (
    obs_id INTEGER PRIMARY KEY, visit_id INTEGER REFERENCES visit, concept TEXT, value REAL,
    voided BOOLEAN NOT NULL DEFAULT 0
);

INSERT INTO person (person_id, name, birthdate) VALUES (1, 'Ada Phiri', '1961-04-02'), (2, 'Bo Tembo', '1978-11-23');
INSERT INTO visit (visit_id, person_id, started) VALUES (1, 1, '2026-03-02 08:10:00'), (2, 2, '2026-03-02 09:25:00');
INSERT INTO obs (obs_id, visit_id, concept, value) VALUES
    (1, 1, 'systolic', 152), (2, 1, 'weight', 61.125), (3, 2, 'systolic', 811), (4, 2, 'weight', 74.5);
