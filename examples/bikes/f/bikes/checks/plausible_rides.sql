SELECT id, minutes FROM _wm_target.rides WHERE _wm_partition = {partition} AND minutes NOT BETWEEN 1 AND 600
