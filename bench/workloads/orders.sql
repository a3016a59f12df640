-- Loads, indexes, joins and sorts a table in memory.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount REAL, note TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < @rows)
INSERT INTO orders SELECT i, i * 7919 % 1009, i * 104729 % 9973 / 10.0, printf('order %x', i * 2654435761 % 1000003) FROM n;
CREATE INDEX by_customer ON orders(customer);
CREATE INDEX by_note ON orders(note);
SELECT customer, count(*), sum(amount) FROM orders GROUP BY customer ORDER BY 3 DESC LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b ON a.id = b.customer WHERE b.note LIKE '%a%';
UPDATE orders SET amount = amount * 2 WHERE id % 3 = 0;
