-- pipeline
-- materialize ducklake://main/plans
SELECT plan, count(*) AS riders FROM ducklake.main.riders_current GROUP BY plan
