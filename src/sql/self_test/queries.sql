-- ranges
SELECT id FROM cl_self_test_facts WHERE few < 3 AND many > 30000 AND spread > 0 AND wide < 0 AND id > -2000
-- conditions on several columns
SELECT count(*) FROM cl_self_test_facts WHERE id < many OR (few IS NULL AND ratio > 2) OR id IN (3, 50, 700, 99000)
-- exact sums
SELECT sum(amount * id), sum(wide), avg(spread), count(amount) FROM cl_self_test_facts WHERE few > 0
-- integer arithmetic
SELECT id % 5, sum(wide / (few + 1)), sum(spread % 1000) FROM cl_self_test_facts GROUP BY 1
-- float sums
SELECT skewed = 0, few, sum(ratio), sum(ratio * id) FROM cl_self_test_facts GROUP BY 1, 2
-- float sums of one frequent group
SELECT skewed, sum(ratio) FROM cl_self_test_facts GROUP BY skewed
-- extremes of 32 bits
SELECT few, min(spread), max(spread), min(amount) FROM cl_self_test_facts GROUP BY few
-- extremes of 64 bits
SELECT many / 4, min(wide), max(at), max(ratio) FROM cl_self_test_facts GROUP BY 1
-- many groups
SELECT many, count(*), sum(amount) FROM cl_self_test_facts GROUP BY many
-- top groups
SELECT skewed, few, sum(id) FROM cl_self_test_facts GROUP BY 1, 2 HAVING count(*) > 1 ORDER BY 3 DESC, 1, 2 LIMIT 20
-- distinct values
SELECT few, count(DISTINCT skewed), count(DISTINCT many) FROM cl_self_test_facts GROUP BY few
-- top rows
SELECT id FROM cl_self_test_facts WHERE few <> 2 ORDER BY wide DESC LIMIT 20
-- time buckets
SELECT date_trunc('week', at), count(*) FROM cl_self_test_facts GROUP BY 1
-- percentiles
SELECT few, percentile_disc(0.9) WITHIN GROUP (ORDER BY spread) FROM cl_self_test_facts GROUP BY few
-- string patterns
SELECT count(*), sum(length(word)) FROM cl_self_test_facts WHERE word LIKE '%a_7%' OR word IN ('cfcd', 'c4ca4')
-- groups of strings
SELECT word, count(*) FROM cl_self_test_facts WHERE few = 1 GROUP BY word
-- leading fields of strings
SELECT split_part(path, '/', 1), sum(id) FROM cl_self_test_facts GROUP BY 1
-- join on a dense key
SELECT kind, sum(amount) FROM cl_self_test_facts f JOIN cl_self_test_names n ON n.id = f.many WHERE kind < 4 GROUP BY kind
-- join on a hashed key with duplicates
SELECT few, count(*), sum(n.id) FROM cl_self_test_facts JOIN cl_self_test_names n USING (skewed) GROUP BY few
-- outer join
SELECT count(f.id), count(n.id), count(*) FROM cl_self_test_facts f FULL JOIN cl_self_test_names n ON n.id = f.many AND kind < few
