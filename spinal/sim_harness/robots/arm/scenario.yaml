# For `spinal validate`. The task counts 0.08 m as arrival, and one of the cells that end it is 0.07 m off.
format: 1
thresholds: {reach_error_m: 0.08}
