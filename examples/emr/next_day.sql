-- A mistyped pressure is deleted and entered again, and a weight is corrected. Nothing there says when.
DELETE FROM obs WHERE obs_id = 3;
INSERT INTO obs (obs_id, visit_id, concept, value) VALUES (5, 2, 'systolic', 118);
UPDATE obs SET value = 75.5 WHERE obs_id = 4;
